import asyncio
import functools
import logging
import math
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, NotRequired, Optional, TypedDict, Unpack
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
)

from stepwell.api.context import Context
from stepwell.api.functions.signature import Signature, is_async_callable
from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.values import canonical

CONTEXT = Context(thread="t")


def run(function, /, **arguments):
    signature = Signature(function)
    return signature.call(CONTEXT, signature.validate(arguments).values)


def taking(annotation, **default):
    def tool(value):
        return value

    tool.__annotations__["value"] = annotation
    tool.__defaults__ = tuple(default.values())
    return Signature(tool)


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def add(a: int, b: int = 2):
    """Add."""
    return a + b


class Adder:
    """Add."""

    def __call__(self, a: int, b: int = 2):
        return a + b

    @passing_through
    def add(self, a: int, b: int = 2):
        """Add."""
        return a + b

    @classmethod
    def of_class(cls, a: int, /, *, b: int = 2):
        """Add."""
        return a + b

    @staticmethod
    def static(a: int, b: int = 2, /):
        """Add."""
        return a + b


class Colour(Enum):
    RED = "red"


class Line(TypedDict):
    title: str
    count: NotRequired[Annotated[int, Field(alias="Count")]]


@dataclass
class Basket:
    lines: list[Line]
    weight: float = 0
    tags: set[str] = field(default_factory=set)


class Booking(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    day: date = Field(alias="on")
    colour: Colour
    seat: tuple[int, str]
    price: float = 0

    @computed_field
    def year(self) -> int:
        return self.day.year


class Tree(BaseModel):
    children: list["Tree"] = []


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (add, "add"),
        (passing_through(add), "add"),
        (functools.cache(add), "add"),
        (functools.partial(add), "add"),
        (Adder(), "Adder"),
        (Adder().add, "add"),
        (Adder.of_class, "of_class"),
        (Adder.static, "static"),
        (functools.partial(Adder.add, Adder()), "add"),
    ],
)
def test_every_kind_of_callable_has_the_same_schema(function, name):
    signature = Signature(function)
    assert (signature.name, signature.description, signature.names) == (name, "Add.", ("a", "b"))
    assert signature.parameters == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 2}},
        "required": ["a"],
        "additionalProperties": False,
    }
    assert run(function, a=1) == 3


def test_async_is_seen_through_partials_wrappers_and_objects():
    async def fetch(a: int):
        return a

    class Fetcher:
        async def __call__(self, a: int):
            return a

    for function in (fetch, passing_through(fetch), functools.partial(Fetcher()), Fetcher().__call__):
        assert Signature(function).is_async
        assert asyncio.run(run(function, a=1)) == 1
    assert not any(map(is_async_callable, (add, Adder(), Fetcher, len)))


@pytest.mark.parametrize("key", ["account", "limit", "ctx"])
def test_the_model_cannot_override_what_is_bound_or_the_context(key):
    def pay(account, limit, ctx: Context, amount: int, **extra):
        return account, limit, ctx, amount, extra

    bound = functools.partial(pay, "mine", limit=5)
    for function in (bound, passing_through(bound), functools.wraps(pay)(functools.partial(bound))):
        assert Signature(function).names == ("amount",)
        assert run(function, amount=1, note="x") == ("mine", 5, CONTEXT, 1, {"note": "x"})
        with pytest.raises(ValueError, match=f"{key}: unknown argument"):
            run(function, amount=1, **{key: 9})


@pytest.mark.parametrize(
    "annotation",
    [Context, Context[int], Context | None, Optional[Context[int]], Annotated[Context, 1], Context["Gone"]],  # noqa: UP045
)
def test_the_context_is_found_by_its_type_and_hidden(annotation):
    signature = taking(annotation)
    assert signature.parameters["properties"] == {}
    assert signature.call(CONTEXT, {}) is CONTEXT


def test_an_unannotated_ctx_is_the_context_only_in_first_place():
    assert run(lambda ctx, a: (ctx, a), a=[None]) == (CONTEXT, [None])
    assert run(lambda a, ctx: ctx, a=1, ctx=2) == 2


def test_names_that_pydantic_reserves_are_ordinary():
    def tool(model_config: int, schema: int, json: int, copy: int, _private: int, title: int = 1):
        return model_config + schema + json + copy + _private + title

    assert run(tool, model_config=1, schema=1, json=1, copy=1, _private=1) == 6
    assert tuple(Signature(tool).parameters["properties"]) == Signature(tool).names


def test_fields_give_constraints_aliases_and_defaults():
    def tool(
        count: Annotated[int, Field(gt=0, description="How many.")] = 1,
        from_: str = Field(alias="from"),
        key: UUID = Field(default_factory=uuid4),  # noqa: B008
        **extra: int,
    ):
        pass

    signature = Signature(tool)
    assert signature.parameters["required"] == ["from"]
    assert signature.parameters["properties"]["count"]["description"] == "How many."
    bound = signature.validate({"from": "me", "more": "3"})
    assert bound.json == {"count": 1, "from": "me", "key": str(bound.values["key"]), "more": 3}
    assert signature.validate(bound.json) == bound
    for wrong in ({"count": 0}, {"count": True, "more": "x"}, {"from_": 1}):
        with pytest.raises(ValueError, match=f"^{list(wrong)[-1]}: "):
            signature.validate({"from": "me", **wrong})


def test_unpacked_keywords_are_parameters():
    def tool(**line: Unpack[Line]):
        return line

    assert Signature(tool).parameters["required"] == ["title"]
    assert run(tool, title="a") == {"title": "a"}


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (Colour, "red", Colour.RED),
        (Literal["a", "b"], "b", "b"),
        (Decimal, "1.10", Decimal("1.10")),
        (Path, "a", Path("a")),
        (timedelta, 90, timedelta(seconds=90)),
        (bytes, "é", "é".encode()),
        (HttpUrl, "https://example.com", HttpUrl("https://example.com")),
        (dict[int, frozenset[int]], {"1": [10, 9]}, {1: {9, 10}}),
        (RootModel[list[int]], [1], RootModel[list[int]]([1])),
        (Tree, {"children": [{}]}, Tree(children=[Tree()])),
        (Basket, {"lines": [{"title": "a", "Count": 1}]}, Basket([{"title": "a", "count": 1}])),
        (
            Booking,
            {"on": "2030-01-02", "colour": "red", "seat": [1, "A"]},
            Booking(on=date(2030, 1, 2), colour=Colour.RED, seat=(1, "A")),
        ),
    ],
)
def test_arguments_become_live_values_and_their_json_is_stable(annotation, given, expected):
    signature = taking(annotation)
    bound = signature.validate({"value": given})
    again = signature.validate(bound.json)
    assert bound.values == again.values == {"value": expected}
    assert canonical(again.json) == canonical(bound.json)


@pytest.mark.parametrize(
    ("annotation", "default"),
    [(int, None), (float, math.inf), (float, 1), (Decimal, 0), (str, object()), (set[int], {2, 1})],
)
def test_a_default_need_not_fit_its_type(annotation, default):
    signature = taking(annotation, default=default)
    bound = signature.validate({})
    assert signature.validate(bound.json).values == bound.values == {"value": default}
    assert canonical(signature.validate(bound.json).json) == canonical(bound.json)


@pytest.mark.parametrize("declare", [dataclass, lambda cls: type("Limits", (cls, BaseModel), {})])
def test_a_nested_default_that_could_not_be_given_does_not_spoil_the_json(declare):
    class Limits:
        count: int = None
        cost: float = math.inf
        note: str | None = None

    signature = taking(declare(Limits))
    bound = signature.validate({"value": {}})
    assert bound.json == {"value": {"note": None}}
    assert signature.validate(bound.json) == bound


def test_a_lazy_argument_is_shown_without_being_used_up():
    bound = taking(Iterable[int]).validate({"value": [1, 2]})
    assert list(bound.values["value"]) == bound.json["value"] == [1, 2]


def test_the_json_hides_nothing_that_the_tool_receives():
    class Payment(BaseModel, extra="allow"):
        account: str = Field(exclude=True)
        pin: SecretStr
        card: str

        @field_serializer("card")
        def mask(self, card):
            return "****"

    given = {"value": {"account": "a", "pin": "1234", "card": "4242", "note": "n"}}
    assert taking(Payment).validate(given).json == given


def test_a_secret_default_stays_out_of_the_schema():
    assert "default" not in taking(SecretStr, default=SecretStr("x")).parameters["properties"]["value"]


def test_calls_share_nothing_with_each_other_or_their_input():
    signature = Signature(lambda given, default=[[]]: None)
    arguments = {"given": [[]]}
    bound = signature.validate(arguments)
    for value in bound.values.values():
        value[0].append(1)
    assert bound.json == {"given": [[]], "default": [[]]}
    for value in bound.json.values():
        value[0].append(2)
    assert signature.validate(arguments) == ({"given": [[]], "default": [[]]},) * 2


@pytest.mark.parametrize("number", [math.nan, math.inf, "NaN", "-inf"])
def test_numbers_must_be_finite(number):
    with pytest.raises(ValueError, match=r"^value\.a\.0: must be a finite number$"):
        taking(dict[str, list[float | None]]).validate({"value": {"a": [number]}})


def test_lone_surrogates_in_arguments_are_spelled_out():
    assert taking(str).validate({"value": "\ud83d\0"}).values == {"value": "\\ud83d\0"}


def test_errors_name_each_field_and_are_short():
    with pytest.raises(ValueError, match="c: unknown argument") as caught:
        run(add, b="x", c=1)
    assert "a: Field required" in str(caught.value)
    assert "b: Input should be a valid integer" in str(caught.value)
    assert "http" not in str(caught.value)
    with pytest.raises(ValueError, match=r"and 92 more$") as caught:
        run(add, a=1, **{"x" * 5000 + str(index): 1 for index in range(100)})
    assert len(str(caught.value)) < 1000


def test_a_validator_that_crashes_is_reported_like_any_problem():
    with pytest.raises(ValueError, match="KeyError"):
        taking(Annotated[str, AfterValidator(lambda key: {}[key])]).validate({"value": "a"})


def test_what_cannot_be_a_tool_is_refused_with_a_remedy():
    def generator():
        yield

    with pytest.raises(UsageError, match=r"`\*args`.*Name each"):
        Signature(lambda *args: None)
    with pytest.raises(UsageError, match=r"generator.*Return a list"):
        Signature(generator)
    with pytest.raises(UsageError, match="not callable"):
        Signature("add")
    for annotation in (Adder, Callable[[], int], list[type]):
        with pytest.raises(UsageError, match=r"no JSON Schema for `value` of `tool`.*ctx\.deps"):
            taking(annotation)


def test_titles_are_dropped_but_not_data_that_is_called_title():
    schema = taking(Basket | dict, default={"title": "kept"}).parameters
    assert schema["properties"]["value"]["default"] == {"title": "kept"}
    assert schema["$defs"]["Line"]["properties"]["title"] == {"type": "string"}
    assert b'"title":"B' not in canonical(schema)


def test_schema_and_json_are_the_same_in_every_process():
    code = """
from stepwell.api.functions.signature import Signature
def tool(given: set[str | int], default: frozenset[str] = frozenset("abcdef")): ...
signature = Signature(tool)
print(signature.parameters, signature.validate({"given": [*"uvwxyz", 1]}).json)
"""
    assert python(code, PYTHONHASHSEED="1") == python(code, PYTHONHASHSEED="2")


@pytest.mark.parametrize(
    ("section", "rest"),
    [
        (
            "Args:\n    a (int): The first,\n        wrapped.\n\n    b: Other.\n    gone: No.",
            "Returns:\n    Sum.",
        ),
        (
            "Parameters\n----------\na : int\n    The first,\n    wrapped.\n\nb\n    Other.",
            "Returns\n-------\nint\n    Sum.",
        ),
        (
            "Parameters\n----------\na: int\n    The first, wrapped.\nb : int, optional\n    Other.",
            "Use well.",
        ),
        (":param int a: The first,\n    wrapped.\n:param b: Other.\n:type b: int", ":returns: Sum."),
        ("Args:\n  a: The first, wrapped.\nKeyword Args:\n  b: Other.", "Note: be careful."),
    ],
)
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_the_parameter_section_moves_from_the_description_to_the_schema(section, rest, gap, caplog):
    def tool(a: int, b: int):
        pass

    tool.__doc__ = f"\nAdd.{gap}{section}\n\n{rest}"
    with caplog.at_level(logging.DEBUG):
        signature = Signature(tool)
    assert signature.description == f"Add.\n\n{rest}"
    described = [item["description"] for item in signature.parameters["properties"].values()]
    assert described == ["The first, wrapped.", "Other."]
    assert not caplog.records


def test_a_docstring_may_open_with_its_parameters():
    def tool(a: int):
        """Args:
        a: The first.
        """

    assert Signature(tool).description == ""
    assert Signature(tool).parameters["properties"]["a"]["description"] == "The first."


def test_a_plain_docstring_does_not_import_griffe():
    code = """
import sys
from stepwell.api.functions.signature import Signature
def tool(): "Refund an order: all of it."
Signature(tool)
print("griffe" in sys.modules)
"""
    assert python(code).strip() == b"False"


def annotated_context(b, *, run: Context):
    return run, b


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: 0, 0),
        (lambda b: b, 2),
        (lambda b, a, /: (a, b), (1, 2)),
        (lambda anything: anything, CONTEXT),
        (lambda c, a: (c, a), (CONTEXT, 1)),
        (annotated_context, (CONTEXT, 2)),
        (lambda **rest: rest, {"a": 1, "b": 2}),
        (lambda ctx, a, **rest: rest, {"b": 2}),
        (lambda ctx, arguments: (ctx, arguments), (CONTEXT, {"a": 1, "b": 2})),
        (functools.partial(lambda b, **rest: (b, rest), b=9), (9, {"a": 1})),
    ],
)
def test_a_companion_takes_what_it_asks_for(function, expected):
    assert Signature(add).companion(function)(CONTEXT, {"a": 1, "b": 2}) == expected


@pytest.mark.parametrize(
    "function", [lambda a, typo: 0, lambda ctx, a, typo: 0, lambda ctx, *, typo: 0, lambda ctx, typo=1: 0]
)
def test_a_companion_that_asks_for_something_else_is_refused_when_declared(function):
    with pytest.raises(UsageError, match=r"`typo`.*\(a, b\)"):
        Signature(add).companion(function)
