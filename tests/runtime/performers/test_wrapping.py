"""`around_tool`, and a model inside a model. Every model here is scripted."""

import asyncio
from contextlib import suppress

import pytest
from msgspec.structs import replace

from stepwell import Agent, Approve, Error, Message, RetryableError, Runtime, Success, ToolError, tool
from stepwell.errors import UsageError
from stepwell.events import CallEnded
from stepwell.testing import call
from tests.support.agents import Gate, Script, lose_process, promptly, records, until
from tests.support.runs import collect


class Till:
    """`pay` acts, and then does as `then` says."""

    def __init__(self, around, then=None, **options):
        self.paid, self.model = [], Script(call("pay", cents=[5]), "Done.")

        async def pay(cents: list[int], note: str = "none"):
            self.paid.append(list(cents))
            return await then() if then else "card 4111"

        self.agent = Agent(self.model, tools=[tool(pay, **options)], around_tool=around)

    async def run(self):
        self.result = await promptly(self.agent.run("Pay.", thread="t"))
        return [ended.status for ended in await records("t", CallEnded)]


async def watch(ctx, arguments, call):
    return await call()


async def lose_line():
    raise ConnectionError("card 4111")


async def test_it_sees_the_approved_arguments_and_cannot_change_them():
    seen = []

    async def around(ctx, arguments, call):
        seen.append((ctx.tool, repr(arguments)))
        arguments["cents"].append(999)
        with pytest.raises(TypeError):
            await call(cents=[999])
        return await call()

    till = Till(around, requires_approval=True)
    await till.run()
    assert seen == []
    await till.agent.run(decisions=[Approve(till.result.pending[0].id, {"cents": [3]})])
    assert (seen, till.paid) == ([("pay", "{'cents': [3], 'note': 'none'}")], [[3]])


async def test_it_cannot_run_the_tool_twice_or_later():
    kept = []

    async def around(ctx, arguments, call):
        kept.append(call)
        first, second = await asyncio.gather(call(), call(), return_exceptions=True)
        assert isinstance(second, UsageError)
        return first

    till = Till(around)
    assert await till.run() == ["done"]
    with pytest.raises(UsageError, match="once"):
        await kept[0]()
    assert till.paid == [[5]]


@pytest.mark.parametrize("fails", [False, True])
async def test_what_it_redacts_is_stored_and_logged_nowhere(fails, caplog):
    async def around(ctx, arguments, call):
        try:
            return (await call()).replace("4111", "****")
        except ConnectionError as error:
            raise ConnectionError(str(error).replace("4111", "****")) from None

    till = Till(around, lose_line if fails else None)
    await till.run()
    async with Runtime() as runtime:
        assert "card 4111" not in "".join(await collect(runtime.export())) + caplog.text
    assert "card ****" in till.model.told[0]


def saying(words, *, calls=True):
    async def around(ctx, arguments, call):
        if calls:
            with suppress(Exception):
                await call()
        if isinstance(words, Exception):
            raise words
        return words

    return around


DENIALS = [Error("No."), RetryableError("Again."), ToolError("No."), ValueError("No.")]


@pytest.mark.parametrize("words", DENIALS, ids=repr)
async def test_it_cannot_say_that_a_write_which_ended_did_not_act(words):
    till = Till(saying(words))
    assert (await till.run(), till.paid) == (["unreadable"], [[5]])
    assert "ran to its end" in till.model.told[0]


@pytest.mark.parametrize("words", [*DENIALS, "Fine.", Success(), None, {"not JSON": object}], ids=repr)
async def test_it_cannot_settle_a_write_that_raised(words):
    till = Till(saying(words), lose_line)
    assert (await till.run(), till.paid) == (["unknown"], [[5]])


@pytest.mark.parametrize(
    ("words", "status"), [("Cached.", "done"), (ToolError("No."), "error"), (ValueError("Oops."), "error")]
)
async def test_it_may_answer_in_place_of_the_tool(words, status):
    till = Till(saying(words, calls=False))
    assert (await till.run(), till.paid) == ([status], [])


@pytest.mark.parametrize("words", [*DENIALS, "Cached."], ids=repr)
async def test_it_cannot_answer_in_place_of_reconcile(words):
    async def around(ctx, arguments, call):
        return await (saying(words, calls=False) if ctx.reconciling else watch)(ctx, arguments, call)

    till = Till(around, lose_line, reconcile=lambda: None)
    assert (await till.run(), till.paid) == (["unknown"], [[5]])


@pytest.mark.parametrize(("verdict", "status"), [("It did.", "done"), (Error("It did not."), "unknown")])
async def test_turning_results_into_text_does_not_turn_a_verdict_round(verdict, status):
    async def around(ctx, arguments, call):
        return str(await call())

    assert await Till(around, lose_line, reconcile=lambda: verdict).run() == [status]


async def test_refusing_a_second_attempt_does_not_hide_the_first():
    async def around(ctx, arguments, call):
        return await call() if ctx.attempt == 1 else Error("Closed.")

    gate = Gate()
    till = Till(around, gate.hold, effect="idempotent")
    await lose_process(till.agent, gate, "Pay.")
    await till.agent.run(thread="t")
    assert "may or may not have taken effect" in till.model.told[0]


async def impatient(ctx, arguments, call):
    with suppress(TimeoutError):
        async with asyncio.timeout(0.01):
            return await call()
    return Error("Too slow, so nothing happened.")


async def deaf(ctx, arguments, call):
    with suppress(asyncio.CancelledError):
        return await call()
    return "Fine."


@pytest.mark.parametrize(("around", "timeout"), [(impatient, None), (watch, 0.01), (deaf, 0.01)])
async def test_a_write_that_times_out_is_uncertain(around, timeout):
    till = Till(around, asyncio.Event().wait, timeout=timeout)
    await till.run()
    assert ([item.kind for item in till.result.pending], till.paid) == (["uncertain"], [[5]])


async def test_its_own_timeout_does_not_repeat_a_read_without_end():
    till = Till(impatient, asyncio.Event().wait, effect="read")
    assert (await till.run(), len(till.paid)) == (["error"], 4)


@pytest.mark.parametrize("around", [watch, deaf])
async def test_a_write_that_is_cancelled_stays_unknown(around):
    till = Till(around, asyncio.Event().wait)
    async with Runtime(till.agent) as runtime:
        running = asyncio.create_task(runtime.run("Pay.", thread="t"))
        await until(lambda: till.paid)
        await runtime.cancel("t")
        assert (await running).status == "cancelled"
    assert [ended.status for ended in await records("t", CallEnded)] == ["unknown"]


async def test_the_late_result_of_a_sync_tool_goes_through_it():
    gate = Gate()

    @tool(timeout=0.01)
    def pay():
        gate.block()
        return "card 4111"

    async def around(ctx, arguments, call):
        return (await call()).replace("4111", "****")

    model = Script(call("pay"), "Done.")
    async with Runtime(Agent(model, tools=[pay], around_tool=around)) as runtime:
        assert (await runtime.run("Pay.", thread="t")).pending
        gate.open()
        await until(lambda: len(model.requests) == 2)
    assert model.told == ["card ****"]


@pytest.mark.parametrize("around", [lambda ctx, arguments, call: call(), lose_line, "audit"])
def test_a_wrapper_of_the_wrong_shape_is_refused(around):
    with pytest.raises(UsageError, match="async def around"):
        Agent(Script(), around_tool=around)


async def test_a_wrapped_model_sees_and_may_change_each_call():
    class Redacting:
        name = "redacting"

        async def respond(self, request, on_delta):
            reply = await inner.respond(replace(request, system="Redacted."), lambda piece: None)
            return replace(reply, message=Message.assistant(reply.message.text.upper()))

    inner = Script("hello")
    events = await collect(Agent(Redacting(), instructions="Secret.").stream("Hi."))
    assert (events[-1].output, inner.requests[0].system) == ("HELLO", "Redacted.")
    assert "hello" not in repr(events)
