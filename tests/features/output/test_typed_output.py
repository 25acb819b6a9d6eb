"""Every model here is scripted."""

import enum
import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, TypedDict
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, RootModel, field_validator

from stepwell import Agent, Approve, Runtime, tool
from stepwell.errors import RunNotCompleted, UsageError
from stepwell.events import PartialOutput
from stepwell.models import ModelError, ModelFault, ToolCall
from stepwell.testing import FunctionModel, call
from tests.support.runs import collect
from tests.support.streaming import Streamer, of_kind

both_ways = pytest.mark.parametrize("is_native", [False, True], ids=["final tool", "native"])


class City(BaseModel):
    name: str
    people: int = 0


@dataclass
class Visit:
    city: City
    day: date


class Row(TypedDict):
    key: str


class Tree(BaseModel):
    children: list["Tree"] = []


class Colour(enum.Enum):
    RED = "red"


class Reply(BaseModel):
    answer: City


class Aliased(BaseModel):
    full_name: str = Field(alias="fullName")


class Doubled(BaseModel):
    number: int = Field(1, validate_default=True)

    @field_validator("number")
    @classmethod
    def double(cls, number):
        return 2 * number


OSLO, OSLO_JSON = City(name="Oslo"), {"name": "Oslo"}
KINDS = {
    "model": (City, OSLO_JSON, OSLO),
    "dataclass": (Visit, {"city": OSLO_JSON, "day": "2030-01-02"}, Visit(OSLO, date(2030, 1, 2))),
    "typed dict": (Row, {"key": "k"}, {"key": "k"}),
    "recursive": (Tree, {"children": [{}]}, Tree(children=[Tree()])),
    "field named answer": (Reply, {"answer": OSLO_JSON}, Reply(answer=OSLO)),
    "alias": (Aliased, {"fullName": "Ann"}, Aliased(fullName="Ann")),
    "root model": (RootModel[list[int]], {"answer": [1]}, RootModel[list[int]]([1])),
    "union": (Visit | City, {"answer": OSLO_JSON}, OSLO),
    "union, unwrapped": (Visit | City, OSLO_JSON, OSLO),
    "optional": (City | None, {"answer": None}, None),
    "none": (type(None), {"answer": None}, None),
    "list": (list[City], {"answer": [OSLO_JSON]}, [OSLO]),
    "empty list": (list[City], {"answer": []}, []),
    "dict": (dict[str, int], {"answer": {"answer": 1}}, {"answer": 1}),
    "tuple": (tuple[int, str], {"answer": [1, "a"]}, (1, "a")),
    "set": (set[int], {"answer": [2, 1]}, {1, 2}),
    "enum": (Colour, {"answer": "red"}, Colour.RED),
    "literal": (Literal["yes", "no"], {"answer": "no"}, "no"),
    "int": (int, {"answer": 0}, 0),
    "float": (float, {"answer": 2}, 2.0),
    "bool": (bool, {"answer": False}, False),
    "decimal": (Decimal, {"answer": "1.10"}, Decimal("1.10")),
    "validator": (Doubled, {"number": 3}, Doubled(number=3)),
    "validated default": (Doubled, {}, Doubled()),
    "annotated": (Annotated[str, AfterValidator(lambda text: text + "!")], {"answer": "Hi"}, "Hi!"),
}


def answering(*answers, is_native=False, **options):
    texts = [json.dumps(answer) for answer in answers]
    replies = texts if is_native else [ToolCall("", "final_answer", text) for text in texts]
    return Streamer(*replies, is_native=is_native, **options)


@both_ways
@pytest.mark.parametrize(("kind", "written", "expected"), KINDS.values(), ids=KINDS)
async def test_the_output_has_its_type_wherever_it_is_read(kind, written, expected, is_native):
    handled, model = [], answering(written, is_native=is_native)
    agent = Agent(model, output_type=kind, on_finished=handled.append)
    result = await agent.run("Go.", thread="t", store=":memory:")
    read_back = await agent.run(thread="t", store=":memory:")
    for output in (result.output, read_back.output, handled[0].output):
        assert (type(output), output) == (type(expected), expected)
    (request,) = model.requests
    assert [schema.name for schema in request.tools] == ([] if is_native else ["final_answer"])
    schema = request.output_schema if is_native else request.tools[0].parameters
    assert schema["type"] == "object"
    assert json.dumps(schema).count('"$ref"') == 0 or schema["$defs"]


async def test_another_runtime_gives_the_same_drawn_default_or_json_if_it_lacks_the_type():
    class Ticket(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        title: str

    result = await Agent(answering({"title": "Hi"}), output_type=Ticket).run("Go.")
    as_json = {"id": str(result.output.id), "title": "Hi"}
    same, changed = (Agent(Streamer(), output_type=kind) for kind in (Ticket, City))
    for agents, expected in ((same, result.output), (changed, as_json), ((), as_json)):
        async with Runtime(agents) as runtime:
            assert (await runtime.result(result.run_id)).output == expected


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [(City, '```json\n{"name": "Oslo"}\n```', OSLO), (Colour, "red", Colour.RED), (list[int], "[1]", [1])],
)
async def test_an_answer_in_text_is_taken_from_any_model(kind, text, expected):
    assert (await Agent(Streamer(text), output_type=kind).run("Go.")).output == expected


@both_ways
async def test_an_invalid_answer_goes_back_with_its_problem(is_native):
    def check(text):
        if not text:
            raise ValueError("Give a real answer. Be brief")
        return text

    class Named(BaseModel):
        name: Annotated[str, AfterValidator(check)]

    model = answering({"name": ""}, OSLO_JSON, is_native=is_native)
    assert (await Agent(model, output_type=Named).run("Go.")).output.name == "Oslo"
    assert "accepted: name: Value error, Give a real answer. Be brief" in repr(model.requests[1].messages[-1])


@pytest.mark.parametrize(
    "reply",
    ["Oslo, I think.", "", '{"name": 1}', call("final_answer"), ToolCall("", "final_answer", "{oops")],
)
async def test_invalid_answers_are_bounded_and_the_run_can_be_continued(reply):
    model = Streamer(reply, reply, reply, '{"name": "Oslo"}')
    agent = Agent(model, output_type=City)
    result = await agent.run("Go.", thread="t")
    assert (result.reason, len(model.requests)) == ("invalid_output", 3)
    with pytest.raises(RunNotCompleted, match="output_type"):
        _ = result.output
    assert (await agent.run(thread="t", continue_run_id=result.run_id)).output == OSLO


@both_ways
async def test_a_fallback_is_asked_in_the_way_that_it_supports(is_native):
    first = Streamer(ModelError(ModelFault("fatal", "Down.")), name="first", is_native=not is_native)
    second = answering(OSLO_JSON, is_native=is_native)
    assert (await Agent(first, fallback_models=[second], output_type=City).run("Go.")).output == OSLO
    for model, native in ((first, not is_native), (second, is_native)):
        assert (bool(model.requests[0].output_schema), bool(model.requests[0].tools)) == (native, not native)


async def test_an_answer_beside_another_call_is_not_taken():
    @tool(requires_approval=True)
    async def book():
        return "booked"

    model = Streamer([call("book"), call("final_answer", name="Early")], call("final_answer", name="Oslo"))
    agent = Agent(model, tools=[book], output_type=City)
    assert (await agent.run(decisions=[Approve((await agent.run("Go.")).pending[0].id)])).output == OSLO


async def test_the_final_tool_needs_no_permission_and_each_run_has_its_own_answer():
    agent = Agent(answering({"answer": 1}, {"answer": 2}), output_type=int, default_rule="deny")
    assert [(await agent.run("Next.", thread="t")).output for _ in range(2)] == [1, 2]


@both_ways
async def test_the_stream_gives_the_answer_in_parts(is_native):
    model = answering({"answer": ["ab", "c"]}, is_native=is_native)
    events = await collect(Agent(model, output_type=list[str]).stream("Go."))
    values = [event.value for event in of_kind(events, PartialOutput)]
    assert values == [[""], ["a"], ["ab"], ["ab", ""], ["ab", "c"]]
    assert events[-1].output == ["ab", "c"]


async def test_prose_is_not_a_partial_answer():
    model = Streamer(['1. See [2] and {"x": 3}.', call("final_answer", name="O")])
    events = await collect(Agent(model, output_type=City).stream("Go."))
    assert [event.value for event in of_kind(events, PartialOutput)] == [{"name": ""}, {"name": "O"}]


async def test_parts_thin_out_as_the_answer_grows():
    model = answering({"name": "x" * 8000})
    events = await collect(Agent(model, output_type=City).stream("Go."))
    assert sum(len(event.value["name"]) for event in of_kind(events, PartialOutput)) < 64 * 8000


async def test_a_type_with_no_schema_and_a_tool_in_the_way_are_refused():
    with pytest.raises(UsageError, match=r"output_type=.* has no JSON Schema"):
        Agent(Streamer(), output_type=Streamer)
    result = await Agent(Streamer(), output_type=City, tools=[tool(lambda: 1, name="final_answer")]).run(
        "Go."
    )
    assert "Rename it" in result.error


SNIPPET = """
from dataclasses import dataclass
from typing import Literal, assert_type
from stepwell import Agent

@dataclass
class City:
    name: str

assert_type(Agent().run_sync("Hi").output, str)
assert_type(Agent(output_type=City).run_sync("Hi").output, City)
assert_type(Agent(output_type=list[City]).run_sync("Hi").output, list[City])
assert_type(Agent(output_type=City | None).run_sync("Hi").output, City | None)
assert_type(Agent(output_type=Literal["a", "b"]).run_sync("Hi").output, Literal["a", "b"])

async def main() -> None:
    assert_type((await Agent(output_type=int).run("Hi")).output, int)
"""


@pytest.mark.timeout(600)  # With no cache, mypy reads every library that the package imports.
def test_mypy_infers_the_output(tmp_path):
    """It runs with the project's settings, so that it can use the cache that `make lint` leaves."""
    (snippet := tmp_path / "snippet.py").write_text(SNIPPET)
    command = [sys.executable, "-m", "mypy", "src", snippet]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "text",
    [
        'Here it is:\n```json\n{"name": "Oslo"}\n```\nAnything else?',
        '<think>Not {"name": "Bergen"}.</think>\n{"name": "Oslo"}',
        'As [1] says, the city is {"name": "Oslo"}.',
    ],
)
async def test_one_valid_answer_among_words_is_taken(text):
    assert (await Agent(Streamer(text), output_type=City).run("Go.")).output == OSLO


@pytest.mark.parametrize(
    "text", ['Either {"name": "Bergen"} or {"name": "Oslo"}.', 'It is {"cities": [{"name": "Bergen"}, ']
)
async def test_words_with_two_answers_or_a_broken_one_go_back_to_the_model(text):
    model = Streamer(text, '{"name": "Paris"}')
    assert (await Agent(model, output_type=City).run("Go.")).output.name == "Paris"


class Invoice(BaseModel):
    total: float | None = Field(None, validation_alias=AliasChoices("total", "sum"))
    number: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (Invoice, 'I could not read it: the tool returned {"error": "timeout"}.'),
        (Invoice, '<tool_call>{"name": "final_answer", "arguments": {"total": 12.5}}</tool_call>'),
        (Invoice, call("final_answer", amount=12.5)),
        (Invoice | None, "I found no invoice."),
    ],
)
async def test_an_object_with_none_of_the_fields_is_no_empty_answer(kind, reply):
    result = await Agent(FunctionModel(lambda request: reply), output_type=kind).run("Extract.")
    assert result.reason == "invalid_output"


@pytest.mark.parametrize(
    ("written", "total"), [({}, None), ({"sum": 12.5}, 12.5), ({"answer": {"total": 12.5}}, 12.5)]
)
async def test_an_answer_that_is_empty_aliased_or_wrapped_is_taken(written, total):
    agent = Agent(FunctionModel(lambda request: call("final_answer", **written)), output_type=Invoice)
    assert (await agent.run("Extract.")).output.total == total


async def test_a_text_that_speaks_of_thinking_tags_stays_whole():
    text = "Wrap your notes in <thinking></thinking> tags, then answer."
    assert (
        await Agent(FunctionModel(lambda request: text), output_type=str | None).run("Go.")
    ).output == text
