"""Masked text goes nowhere. Every model here is scripted."""

import json
import logging
import re
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from stepwell import Agent, Runtime, StreamRule
from stepwell.events import ModelReplied, PartialOutput, StreamRuleFired, TextDelta
from stepwell.models import ChatCompletionsModel, ModelError, ModelFault, Reasoning, ToolCall
from stepwell.runtime.telemetry.tracing import CAPTURE_VARIABLE
from stepwell.testing import call
from tests.support import model_server
from tests.support.runs import Gate, collect
from tests.support.spans import recording_spans
from tests.support.streaming import Streamer, finished, of_kind

pytestmark = pytest.mark.sqlite_only

KEY = "sk-QZ~JX~WV"
MASK = StreamRule(re.compile(r"\bsk-\S+"), "mask", window=16)
PADDING = " and some more words, to push it out of the window"
sizes = pytest.mark.parametrize("size", [1, 7, None])


class Note(BaseModel):
    text: str


@pytest.fixture
def run(tmp_path, caplog, monkeypatch):
    """Runs an agent, looks everywhere for any part of the key, and returns the events."""
    monkeypatch.setenv(CAPTURE_VARIABLE, "true")
    caplog.set_level(logging.DEBUG, "stepwell")

    async def run(model, rules=(MASK,), cancel_at=None, **options):
        agent = Agent(model, stream_rules=rules, **options)
        with recording_spans() as exporter:
            async with Runtime(agent, store=tmp_path / "store" / "s.db") as runtime:
                events = []
                async for event in runtime.stream("Go.", thread="t"):
                    events.append(event)
                    if cancel_at and isinstance(event, TextDelta) and event.offset == 0:
                        await cancel_at.reached()
                        await runtime.cancel("t")
                places = {
                    "events": repr(events),
                    "deltas": shown(events),
                    "export": "".join(await collect(runtime.export())),
                    "pending": repr(await runtime.pending()),
                    "files": repr(
                        [path.read_bytes() for path in (tmp_path / "store").glob("s.db*") if path.is_file()]
                    ),
                }
        places["spans"] = "".join(span.to_json() for span in exporter.get_finished_spans())
        places["log"] = caplog.text
        assert "Go." in places["files"]
        assert "Go." in places["spans"]
        assert [name for name, text in places.items() if re.search("QZ~J|X~WV", text)] == []
        return events

    return run


def shown(events):
    return "".join(delta.text for delta in of_kind(events, TextDelta))


@sizes
async def test_text_is_masked_and_the_deltas_add_up(run, size):
    events = await run(Streamer(f"Use {KEY}{PADDING}: {KEY}", size=size))
    assert shown(events) == events[-1].output == f"Use [masked]{PADDING}: [masked]"
    assert [fired.match.excerpt for fired in of_kind(events, StreamRuleFired)] == ["[masked]"] * 2


@sizes
async def test_masked_reasoning_loses_its_signed_form(run, size):
    thoughts = [Reasoning(f"I know {KEY}", "origin", {"thinking": KEY}), Reasoning(" Fine.", "origin", "sig")]
    events = await run(Streamer([*thoughts, "Done."], size=size))
    assert of_kind(events, ModelReplied)[0].message.parts[:2] == (Reasoning("I know [masked]"), thoughts[1])


@sizes
@pytest.mark.parametrize(
    ("written", "received"),
    [
        (f'{{"text": "{KEY}"}}', ["[masked]"]),
        (f'{{"text": "\\u0073{KEY[1:]}"}}', ["[masked]"]),
        (f'{{"text": "first line\\n{KEY}\\nlast"}}', ["first line\n[masked]\nlast"]),
        (f'{{"text": "{KEY}", "text": "twice"}}', ["twice"]),
        (f'{{"text": "a", "{KEY}": 1}}', []),
        (f'{{"text": "\\u0073{KEY[1:]}', []),
        (f'{{"text": "say "{KEY}" now"}}', []),
        (f"text={KEY}", []),
    ],
    ids=["plain", "escaped", "after a newline", "overwritten", "key", "unclosed", "stray quote", "not JSON"],
)
async def test_arguments_are_masked_however_they_are_spelled(run, size, written, received):
    got = []

    async def send(text: str):
        got.append(text)

    report = StreamRule(re.compile(".{1,40}", re.S), "report", window=40)
    model = Streamer(ToolCall("", "send", written), "Sent.", size=size)
    assert (await run(model, [MASK, report], tools=[send]))[-1].output == "Sent."
    assert got == received


async def test_a_secret_that_json_must_escape_and_a_number_are_masked_as_valid_json(run):
    secret, got = 'QZ~J"\\\nX~WV', []

    async def send(text: str, card: int | str):
        got.append((text, card))

    rules = [StreamRule(secret, "mask", replacement='"x"'), StreamRule(re.compile(r"\d{16}"), "mask")]
    await run(Streamer(call("send", text=secret, card=4111111111111111), "Sent."), rules, tools=[send])
    assert got == [('"x"', "[masked]")]


async def test_a_secret_split_by_a_stray_quote_is_masked(run):
    model = Streamer(ToolCall("", "send", '{"text": "say "QZ~J:X~WV" now"}'), "Sorry.")
    assert (await run(model, [StreamRule("QZ~J:X~WV", "mask")]))[-1].output == "Sorry."


@pytest.mark.parametrize("is_native", [False, True])
async def test_a_typed_answer_is_masked_and_still_comes_in_parts(run, is_native):
    written = f'{{"text": "line\\n\\u0073{KEY[1:]}{PADDING}"}}'
    model = Streamer(written if is_native else ToolCall("", "final_answer", written), is_native=is_native)
    events = await run(model, output_type=Note)
    assert events[-1].output == Note(text=f"line\n[masked]{PADDING}")
    assert of_kind(events, PartialOutput)[-1].value["text"].startswith("line\n[masked]")


async def test_a_cancel_drops_what_was_held_back(run):
    gate = Gate()
    events = await run(Streamer([f"Words{PADDING} {KEY}", gate.pass_through]), cancel_at=gate)
    assert events[-1].status == "cancelled"
    assert events[-1].text.startswith("Words")


async def test_a_failed_attempt_drops_what_was_held_back(run):
    broken = [f"Words{PADDING} {KEY}", ModelError(ModelFault("stale", "The line dropped."))]
    assert (await run(Streamer(broken, "Done.")))[-1].output == "Done."


@pytest.mark.parametrize(
    "error", [ModelError(ModelFault("fatal", f"Bad generation: {KEY}")), ValueError(f"Bad generation: {KEY}")]
)
async def test_an_error_that_quotes_the_reply_is_masked(run, error):
    assert "Bad generation: [masked]" in (await run(Streamer([KEY, error])))[-1].error


async def test_a_refusal_is_masked(run):
    assert (await run(Streamer(finished("refused", f"Not {KEY}"))))[-1].error.endswith("Not [masked]")


@sizes
async def test_a_secret_is_not_split_by_the_output_limit(run, size):
    async def respond(request, on_delta):
        said = "".join(turn.text for turn in request.messages if turn.role == "assistant")
        reply = whole[len(said) :] if said else finished("truncated", whole[: whole.index(KEY) + 7])
        return await Streamer(reply, size=size).respond(request, on_delta)

    whole, model = f"Words{PADDING} {KEY} end", Streamer()
    model.respond = respond
    events = await run(model)
    assert shown(events) == events[-1].output == whole.replace(KEY, "[masked]")


@sizes
@pytest.mark.parametrize("action", ["stop", "retry", "pause", "report"])
async def test_another_rule_that_overlaps_it_sees_it_masked(run, action, size):
    other = StreamRule(re.compile(r"Use \S{8}"), action, guidance="No." if action == "retry" else "")
    events = await run(Streamer([f"Use {KEY}", call("send", text=KEY)], "Done.", size=size), [other, MASK])
    assert "Use [masked]" in [fired.match.excerpt for fired in of_kind(events, StreamRuleFired)]


@pytest.mark.parametrize("function", [int, lambda text: "sk-" in text, lambda text: (0, 999), str.strip])
async def test_a_broken_function_fails_the_run_and_lets_nothing_out(run, function):
    events = await run(Streamer(KEY + PADDING, size=20), [StreamRule(lambda text: function(text), "mask")])
    assert (events[-1].status, shown(events)) == ("failed", "")
    assert "stream rule" in events[-1].error


async def test_a_stream_from_a_server_is_masked(run):
    arguments = json.dumps({"text": KEY})
    script = [model_server.calls(("send", arguments)), model_server.text("Use s", KEY[1:5], KEY[5:], " now")]
    with model_server.ModelServer(*script) as server:
        events = await run(ChatCompletionsModel("scripted", base_url=server.url))
        assert b"QZ~J" not in server.requests[1].body
    assert events[-1].output == "Use [masked] now"


ESCAPED = f"\\u0073{KEY[1:]}"


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize(
    ("output_type", "written", "output"),
    [
        (Note, f'```json\n{{"text":"{ESCAPED}"}}\n```', Note(text="[masked]")),
        (list[str], f'["{ESCAPED}","b"]', ["[masked]", "b"]),
        (Annotated[str, Field(min_length=1)], f'"{ESCAPED}"', "[masked]"),
    ],
    ids=["fenced", "list", "string"],
)
async def test_a_typed_answer_of_any_form_is_masked(run, size, output_type, written, output):
    assert (await run(Streamer(written, size=size), output_type=output_type))[-1].output == output


@sizes
async def test_json_that_is_sent_as_text_in_an_argument_is_masked(run, size):
    got = []

    async def send(body: str):
        got.append(json.loads(body))

    rule = StreamRule(KEY, "mask")
    await run(
        Streamer(call("send", body=f'{{"key": "{ESCAPED}"}}'), "Sent.", size=size), [rule], tools=[send]
    )
    assert got == [{"key": "[masked]"}]
