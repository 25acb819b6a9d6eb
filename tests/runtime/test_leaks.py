"""Credentials in errors, and what a wrapper redacts, go nowhere. Every model here is scripted."""

import logging
import re
import sys
from dataclasses import dataclass

import pytest

from stepwell import (
    ActionResult,
    Agent,
    Context,
    Error,
    Image,
    Milestone,
    NeedClarification,
    RetryableError,
    Rule,
    Runtime,
    Success,
    ToolError,
    Verifier,
    tool,
)
from stepwell.events import CallEnded
from stepwell.models import ModelError, ModelFault
from stepwell.runtime.telemetry.tracing import CAPTURE_VARIABLE
from stepwell.testing import call
from tests.support.agents import Gate, Script, until
from tests.support.runs import collect
from tests.support.spans import recording_spans
from tests.support.streaming import Streamer, of_kind

URL = "https://shop:hunter2@orders.example/A77?api_key=hunter2"
CARD = "4111111111111111"


@pytest.fixture
def run(monkeypatch, caplog):
    """Runs an agent, checks that no secret is anywhere, and returns its events and all that there is."""
    monkeypatch.setenv(CAPTURE_VARIABLE, "true")
    caplog.set_level(logging.DEBUG, "stepwell")

    async def run(model=None, **options):
        model = model or Script(call("look"), "Done.")
        with recording_spans() as exporter:
            async with Runtime(Agent(model, **options), store=":memory:") as runtime:
                events = await collect(runtime.stream("Go.", thread="t"))
                await runtime.drain()
                export = "".join(await collect(runtime.export()))
        places = {
            "events": repr(events),
            "export": export,
            "model": repr([list(request.messages) for request in model.requests]),
            "spans": "".join(span.to_json() for span in exporter.get_finished_spans()),
            "log": caplog.text + repr([vars(record) for record in caplog.records]),
        }
        assert [name for name, text in places.items() if re.search("hunter|41111111111", text)] == []
        return events, "".join(places.values())

    return run


def plain(text):
    raise ConnectionError(text)


def caused(text):
    raise RuntimeError("It failed.") from ConnectionError(text)


def noted(text):
    error = RuntimeError("It failed.")
    error.add_note(text)
    raise error


def grouped(text):
    raise ExceptionGroup("Both failed.", [ValueError(), ConnectionError(text)])


def across_the_cut(text):
    raise ConnectionError(f"{text} {'x' * (1979 - len(text))} {text}")


def exiting(text):
    sys.exit(text)


def as_tool_error(text):
    raise ToolError(text)


def retryable(text):
    return RetryableError(text, 0)


FAILURES = [plain, caused, noted, grouped, across_the_cut, exiting, as_tool_error, Error, retryable]


@pytest.mark.parametrize("fail", FAILURES)
async def test_a_credential_in_a_tools_failure_is_hidden(run, fail):
    _, everything = await run(tools=[tool(lambda: fail(URL), name="look")])
    assert "https://shop:[hidden]@orders.example/A77?api_key=[hidden]" in everything


async def around_that_fails(ctx, arguments, call):
    raise ConnectionError(URL)


def look():
    return "Found."


def verified(verifier):
    return {"model": Script("Done."), "milestones": [Milestone("end", "Finish.", verifier=verifier)]}


def asserts(ctx, answer):
    raise AssertionError(URL)


OTHER_CODE = {
    "reconcile": lambda: {"tools": [tool(lambda: 1 / 0, name="look", reconcile=lambda: plain(URL))]},
    "deps": lambda: {"tools": [look], "deps": lambda: plain(URL), "instructions": lambda ctx: "Help."},
    "rule": lambda: {"tools": [look], "rules": [Rule.deny("look", when=lambda ctx, arguments: plain(URL))]},
    "handler": lambda: {"tools": [look], "on_finished": lambda result: plain(URL)},
    "instructions": lambda: {"instructions": lambda ctx: plain(URL)},
    "wrapper": lambda: {"tools": [look], "around_tool": around_that_fails},
    "verifier": lambda: verified(Verifier.function(lambda ctx, answer: plain(URL))),
    "assertion": lambda: verified(Verifier.function(asserts)),
    "command": lambda: verified(Verifier.command([sys.executable, "-c", f"exit({URL!r})"])),
    "model": lambda: {"model": Streamer(ConnectionError(URL))},
    "model's fault": lambda: {"model": Streamer(ModelError(ModelFault("fatal", URL)))},
}


@pytest.mark.parametrize("place", OTHER_CODE)
async def test_a_credential_in_a_failure_of_any_other_code_is_hidden(run, place):
    _, everything = await run(**OTHER_CODE[place]())
    assert "https://shop:[hidden]@orders.example" in everything


async def test_a_signed_link_in_a_result_is_left():
    model, link = Script(call("look"), "Done."), "https://files.example/a?sig=4f9a"
    await Agent(model, tools=[tool(lambda: link, name="look")]).run("Go.")
    assert model.told == [link]


def redacting(function=lambda text: re.sub(r"\d{12}(?=\d{4})", "*", text)):
    async def around(ctx, arguments, call):
        return await call(redact=function)

    return around


@dataclass
class Customer:
    cards: list


class Unreadable:
    def __init__(self, text):
        self.text = text

    def tolist(self):
        raise ValueError(self.text)


RESULTS = {
    "text": str,
    "nested": lambda text: {"customers": [Customer([text, text.encode()])]},
    "number": lambda text: [int(text)],
    "large": lambda text: [[text]] * 2001,
    "exports": lambda text: Success({"card": text, text: 1}, output="Saved."),
    "question": lambda text: NeedClarification(text, {"description": text}, {"card": text}),
    "approval": lambda text: ActionResult.need_approval(text, text),
    "unreadable": Unreadable,
    "odd cell": lambda text: [1, Unreadable(text)],
}


@pytest.mark.parametrize(
    "give", [*RESULTS.values(), *FAILURES], ids=[*RESULTS, *(fail.__name__ for fail in FAILURES)]
)
async def test_redaction_covers_every_way_in_which_a_call_ends(run, give):
    _, everything = await run(tools=[tool(lambda: give(CARD), name="look")], around_tool=redacting())
    assert "*1111" in everything


async def test_redaction_covers_progress_and_reconcile(run):
    def look(ctx: Context):
        ctx.progress(f"Charging {CARD}")
        raise ConnectionError

    _, everything = await run(
        tools=[tool(look, reconcile=lambda: {"charged": CARD})], around_tool=redacting()
    )
    assert "Charging *1111" in everything
    assert '{"charged":"*1111"}' in everything


async def test_keys_that_redaction_makes_the_same_keep_their_values(run):
    owed = {CARD: 5, "5" + CARD[1:]: 7}
    events, _ = await run(tools=[tool(lambda: owed, name="look")], around_tool=redacting())
    assert of_kind(events, CallEnded)[0].text == '{"*1111":5,"*1111 (2)":7}'


async def test_an_image_whose_address_is_to_be_redacted_is_withheld(run):
    scan = Image(f"https://scans.example/{CARD}.png")
    events, _ = await run(tools=[tool(lambda: scan, name="look")], around_tool=redacting())
    assert of_kind(events, CallEnded)[0].status == "unreadable"


@pytest.mark.parametrize("function", [plain, lambda text: None], ids=["raises", "no text"])
@pytest.mark.parametrize(("give", "status"), [(str, "unreadable"), (Error, "error"), (plain, "unknown")])
async def test_a_broken_function_lets_no_words_out_and_keeps_what_is_true(run, function, give, status):
    def look(ctx: Context):
        ctx.progress(CARD)
        return give(CARD)

    events, everything = await run(tools=[look], around_tool=redacting(function))
    assert [ended.status for ended in of_kind(events, CallEnded)] == [status]
    assert "`redact` failed for look" in everything


async def test_a_late_result_is_redacted():
    gate, model = Gate(), Script(call("pay"), "Done.")

    @tool(timeout=0.01)
    def pay():
        gate.block()
        return {"card": CARD}

    async with Runtime(Agent(model, tools=[pay], around_tool=redacting())) as runtime:
        assert (await runtime.run("Pay.", thread="t")).pending
        gate.open()
        await until(lambda: len(model.requests) == 2)
    assert model.told == ['{"card":"*1111"}']
