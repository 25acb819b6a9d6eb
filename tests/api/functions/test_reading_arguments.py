"""Arguments as models really write them, and the descriptions that tell them how."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, Json, RootModel, model_validator
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Doc, TypeAliasType

from stepwell import Agent, Approve, tool
from stepwell.api.values.json_values import to_json
from stepwell.models import ToolCall
from tests.support.agents import Script


def taking(annotation, **default):
    def act(value): ...

    act.__annotations__["value"] = annotation
    act.__defaults__ = tuple(default.values())
    return tool(act)


def read(annotation, written, **default):
    text = f'{{"value": {written}}}'
    return taking(annotation, **default).bind(json.loads(text), None, text).values["value"]


class Slot(BaseModel):
    hour: int
    length: int = Field(30, alias="minutes")
    guests: list[str] = Field(default_factory=list)
    note: str | None = "none"


@dataclass
class Day:
    slots: list[Slot]
    floor: int = 1


class Filter(TypedDict):
    limit: NotRequired[int]


class Pair(NamedTuple):
    names: list[str]
    price: Decimal = Decimal(0)


class Cat(BaseModel):
    kind: Literal["cat"]
    toys: list[str] = []


class Dog(BaseModel):
    kind: Literal["dog"]
    toys: str | None = "bone"


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
Day_ = Annotated[str, "The day."]


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (Day_, {"description": "The day."}),
        (Annotated[str, Doc("The day.")], {"description": "The day."}),
        (Annotated[Day_, "The first day."], {"description": "The first day."}),
        (Annotated[Day_, Field(description="From the field.")], {"description": "From the field."}),
        (Day_ | None, {"description": "The day."}),
        (TypeAliasType("When", Day_), {"description": "The day."}),
        (list[Day_], {"items": {"type": "string", "description": "The day."}}),
        (dict[str, Day_], {"additionalProperties": {"type": "string", "description": "The day."}}),
        (Day_ | int, {"anyOf": [{"type": "string", "description": "The day."}, {"type": "integer"}]}),
    ],
)
def test_a_description_in_annotated_is_in_the_schema(annotation, expected):
    for default in ({}, {"default": None}):
        schema = taking(annotation, **default).spec.schema.parameters["properties"]["value"]
        assert {key: schema.get(key) for key in expected} == expected


def test_the_fields_of_a_parameter_are_described_too():
    class Model(BaseModel):
        day: Day_ = Field(alias="on")
        days: RootModel[Day_]

    @dataclass
    class Plain:
        on: Day_ | None = None

    class Keys(TypedDict):
        on: NotRequired[Day_]

    definitions = taking(list[Model | Plain | Keys] | None).spec.schema.parameters["$defs"]
    described = [x.get("properties", {}).get("on", x).get("description") for x in definitions.values()]
    assert described == ["The day."] * 4


def test_the_docstring_comes_before_a_description_in_the_type():
    @tool
    def book(day: Day_):
        """Book.

        Args:
            day: The day of arrival.
        """

    assert book.spec.schema.parameters["properties"]["day"]["description"] == "The day of arrival."


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (Sequence[int] | None, " [1]", [1]),
        (dict[str, set[int]], {"a": "[1]"}, {"a": {1}}),
        (Literal["all"] | list[str], '["a"]', ["a"]),
        (Day, json.dumps({"slots": ['{"hour": 9, "guests": "[]"}']}), Day([Slot(hour=9)])),
        (Pair, ['["a"]'], Pair(["a"])),
        (tuple[str, list[int]], ["[1]", "[1]"], ("[1]", [1])),
        (list[Pet], [{"kind": "cat", "toys": "[]"}], [Cat(kind="cat")]),
        (Annotated[list[int], BeforeValidator(lambda given: given)], "[1]", [1]),
    ],
)
def test_json_text_is_read_where_a_list_or_an_object_is_wanted(annotation, sent, expected):
    assert read(annotation, json.dumps(sent)) == expected


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (str, "[1]"),
        (Any, "[1]"),
        (list[int] | str, "[1]"),
        (Json[list[int]], [1]),
        (Annotated[list[int], BeforeValidator(json.loads)], [1]),
    ],
)
def test_what_takes_text_gets_the_text_even_beside_an_argument_that_is_mended(annotation, expected):
    assert read(tuple[annotation, list[int]], '["[1]", "[2]"]') == (expected, [2])


@pytest.mark.parametrize(
    ("annotation", "sent", "problem"),
    [
        (list[int], "[1", "value: Input should be a valid array"),
        (list[int], "{}", "value: Input should be a valid array"),
        (list[Any], "[" * 5000 + "]" * 5000, "value: Input should be a valid array"),
        (Slot, '{"hour": "late"}', "value.hour: Input should be a valid integer"),
        (Annotated[str, Field(max_length=2)] | list[int], "[1]", "at most 2 characters"),
        (Slot, {"hour": None}, "value.hour: Input should be a valid integer"),
        (dict[str, int], {"a": None}, "value.a: Input should be a valid integer"),
        (list[int], [None], "value.0: Input should be a valid integer"),
    ],
    ids=range(8),
)
def test_what_cannot_be_mended_is_refused_with_its_problem(annotation, sent, problem):
    with pytest.raises(ValueError, match=problem):
        read(annotation, json.dumps(sent))


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [(int, 5), (Literal[5], 5), (int | None, None), (Any, None), (int | SkipJsonSchema[None], None)],
)
def test_null_means_the_default_unless_none_is_taken(annotation, expected):
    def act(value, other: int = 1): ...

    act.__annotations__["value"], act.__defaults__ = annotation, (5, 1)
    assert tool(act).bind({"value": None, "other": None}, None).json == {"value": expected, "other": 1}


def test_null_for_a_nested_field_leaves_it_unset():
    slot = {"hour": 9, "minutes": None, "guests": None, "note": None}
    day = read(Day, json.dumps({"slots": [slot], "floor": None}))
    assert (day, day.slots[0].model_fields_set) == (Day([Slot(hour=9, note=None)]), {"hour", "note"})
    assert read(Filter, '{"limit": null}') == {}
    pets = read(list[Pet], '[{"kind": "cat", "toys": null}, {"kind": "dog", "toys": null}]')
    assert [pet.toys for pet in pets] == [[], None]


class Invoice(BaseModel, strict=True):
    day: date
    total: Decimal
    rate: float


class Total(BaseModel):
    total: Decimal


class Checked(Total):
    @model_validator(mode="before")
    @classmethod
    def is_positive(cls, given):
        assert given["total"] > 0
        return given


@pytest.mark.parametrize("number", ["1.123456789012345678", "19.90", "5.0", "1E-30", str(10**30 + 1)])
@pytest.mark.parametrize(
    ("annotation", "template", "find"),
    [
        (Decimal, "#", lambda value: value),
        (Decimal | None, "#", lambda value: value),
        (str | Decimal, "#", lambda value: value),
        (Annotated[Decimal, BeforeValidator(lambda given: Decimal(str(given)))], "#", lambda value: value),
        (Annotated[Decimal, AfterValidator(Decimal.copy_abs)], "-#", lambda value: value),
        (dict[str, list[Decimal]], '{"a": [#]}', lambda value: value["a"][0]),
        (list[Decimal], '"[#]"', lambda value: value[0]),
        (Invoice, '{"day": "2030-01-02", "total": #, "rate": 0.10}', lambda value: value.total),
        (
            tuple[Checked, Invoice],
            '[{"total": #}, {"day": "2030-01-02", "total": 1.0, "rate": 0.10}]',
            lambda value: value[0].total,
        ),
    ],
)
def test_a_decimal_keeps_its_digits(annotation, template, find, number):
    assert repr(find(read(annotation, template.replace("#", number)))) == repr(Decimal(number))


def test_a_bound_is_checked_against_the_exact_number():
    with pytest.raises(ValueError, match="less than or equal to 1"):
        read(Annotated[Decimal, Field(le=1)], "1.00000000000000000001")


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (int, "12345678901234567891", 12345678901234567891),
        (int, "9007199254740993.0", 9007199254740993),
        (int, "1e23", 10**23),
        (int, "2.0", 2),
        (float, "19.90", 19.9),
        (Any, "19.90", 19.9),
    ],
)
def test_other_numbers_have_their_own_type(annotation, written, expected):
    assert repr(read(annotation, written)) == repr(expected)


def test_a_text_that_says_something_else_is_ignored():
    assert taking(Decimal).bind({"value": 2.5}, None, '{"value": 19.90}').json == {"value": "2.5"}


async def test_the_digits_are_shown_to_a_person_and_reach_the_tool():
    paid = []

    @tool(requires_approval=True)
    def pay(amounts: list[Decimal]):
        paid.extend(map(str, amounts))

    written = ToolCall("", "pay", '{"amounts": [19.90, 1.123456789012345678]}')
    agent = Agent(Script(written, "Paid."), tools=[pay])
    (item,) = (await agent.run("Pay.")).pending
    await agent.run(decisions=[Approve(item.id)])
    assert item.arguments["amounts"] == paid == ["19.90", "1.123456789012345678"]


async def test_the_digits_reach_a_typed_answer_and_a_childs_input():
    child_model = Script("Noted.")
    child = Agent(child_model, name="clerk", input_type=Total)
    calls = [ToolCall("", name, '{"total": 19.90}') for name in ("clerk", "final_answer")]
    result = await Agent(Script(*calls), subagents=[child], output_type=Checked).run("Go.")
    assert "19.90" in child_model.requests[0].messages[0].text
    assert str(result.output.total) == "19.90"


@pytest.mark.parametrize("written", ['"20240301"', '"2024"', "20240301", '"20240301120000"', '"2024.03"'])
def test_a_compact_date_is_not_read_as_seconds_since_1970(written):
    with pytest.raises(ValueError, match=r"value\.0: write the date as YYYY-MM-DD"):
        read(list[Annotated[datetime, BeforeValidator(lambda given: given)] | None], f"[{written}]")


def test_a_timestamp_and_a_date_that_a_validator_reads_are_kept():
    assert read(datetime, "1709251200") == read(datetime, '"1709251200000"')
    assert read(Annotated[date, BeforeValidator(date.fromisoformat)], '"20240301"') == date(2024, 3, 1)
    assert read(int | datetime, "2024") == 2024


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (Literal[1, 2, 3], '"1"', 1),
        (int | None, '"null"', None),
        (tuple[str | None, str | int], '["null", "1"]', ("null", "1")),
    ],
)
def test_another_spelling_is_read_if_it_loses_nothing(annotation, written, expected):
    assert read(annotation, written) == expected
    assert taking(annotation).bind({"value": json.loads(written)}, None).json == {"value": to_json(expected)}


@pytest.mark.parametrize(("annotation", "written"), [(str, "1234"), (str, "true"), (Literal[1], '"01"')])
def test_a_spelling_that_may_mean_something_else_is_refused(annotation, written):
    with pytest.raises(ValueError, match="value: Input should be"):
        read(annotation, written)
