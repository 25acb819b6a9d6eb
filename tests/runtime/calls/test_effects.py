"""What each effect makes of a timeout, an exception and a lost process."""

import asyncio

import pytest

from stepwell import Agent, Context, Error, Runtime, tool
from stepwell.testing import call
from tests.support.agents import Gate, Script, lose_process, promptly, until


class Flaky:
    """A tool whose first attempt never ends by itself."""

    def __init__(self):
        self.gate, self.contexts = Gate(), []
        self.model = Script(call("act"), "Done.")

    async def awaited(self, ctx: Context):
        self.contexts.append(ctx)
        if ctx.attempt == 1:
            await self.gate.hold()
        return f"attempt {ctx.attempt}"

    def plain(self, ctx: Context):
        self.contexts.append(ctx)
        if ctx.attempt == 1:
            self.gate.block()
            raise ConnectionError  # So that the test's end sends no late result.
        return f"attempt {ctx.attempt}"

    def agent(self, form="awaited", **options):
        return Agent(self.model, tools=[tool(getattr(self, form), name="act", **options)])

    async def cut_off(self, cause, form, **options):
        if cause == "timeout":
            result = await self.agent(form, timeout=0.5, **options).run("Go", thread="t")
            await until(self.gate.reached.is_set)
            return result
        await lose_process(self.agent(form, **options), self.gate, "Go")
        return await promptly(self.agent(form, **options).run(thread="t"))


@pytest.fixture
def flaky():
    flaky = Flaky()
    yield flaky
    flaky.gate.open()


causes = pytest.mark.parametrize("cause", ["timeout", "lost"])
forms = pytest.mark.parametrize("form", ["plain", "awaited"])


@causes
@forms
@pytest.mark.parametrize("effect", ["read", "idempotent"])
async def test_a_call_that_is_safe_to_repeat_is_made_again_with_its_key(flaky, effect, form, cause):
    assert (await flaky.cut_off(cause, form, effect=effect)).output == "Done."
    assert flaky.model.told == [f"attempt {len(flaky.contexts)}"]
    assert len(flaky.contexts) > 1
    assert len({ctx.idempotency_key for ctx in flaky.contexts}) == 1


@causes
@forms
async def test_a_write_is_not_made_again_and_waits_for_a_person(flaky, form, cause):
    (item,) = (await flaky.cut_off(cause, form)).pending
    assert (item.kind, item.tool) == ("uncertain", "act")
    assert "may or may not have taken effect" in item.reason
    assert ("timed out after 0.5 s" in item.reason) == (cause == "timeout")
    assert (await flaky.agent(form).run(thread="t")).pending == (item,)
    assert [ctx.cancelled for ctx in flaky.contexts] == [True]


@causes
@forms
async def test_a_write_may_tell_the_model_instead(flaky, form, cause):
    assert (await flaky.cut_off(cause, form, on_unknown="tell_model")).output == "Done."
    assert "The outcome is unknown" in flaky.model.told[0]
    assert "Do not repeat it" in flaky.model.told[0]
    assert len(flaky.contexts) == 1


@pytest.mark.parametrize(
    ("effect", "ending"),
    [
        ("read", "act raised OSError: reset."),
        ("idempotent", "Calling it again with the same arguments is safe."),
        ("write", "may or may not have taken effect. Do not repeat it."),
    ],
)
async def test_an_exception_is_not_retried_and_does_not_stop_the_run(effect, ending):
    attempts = []

    @tool(effect=effect)
    def act(ctx: Context):
        attempts.append(ctx.attempt)
        raise OSError("reset")

    model = Script(call("act"), "Sorry.")
    assert (await Agent(model, tools=[act]).run("Go")).output == "Sorry."
    (result,) = model.results
    assert result.is_error
    assert result.text.startswith("act raised OSError: reset.")
    assert result.text.endswith(ending)
    assert attempts == [1]


async def test_after_four_timeouts_a_read_is_an_error_and_an_idempotent_call_is_uncertain():
    attempts = []

    async def hang(ctx: Context):
        attempts.append(ctx.tool)
        await asyncio.Event().wait()

    async def run(effect):
        model = Script(call(effect), "Sorry.")
        return model, await Agent(model, tools=[tool(hang, name=effect, effect=effect, timeout=0.01)]).run(
            "Go"
        )

    (model, _), (_, waiting) = await asyncio.gather(run("read"), run("idempotent"))
    assert "failed 4 times" in model.told[0]
    assert [item.kind for item in waiting.pending] == ["uncertain"]
    assert sorted(attempts) == ["idempotent"] * 4 + ["read"] * 4


@pytest.mark.parametrize(("before", "after"), [("write", "read"), ("read", "write"), ("idempotent", "write")])
async def test_recovery_uses_the_stricter_of_the_stored_effect_and_the_current_one(flaky, before, after):
    await lose_process(flaky.agent(effect=before), flaky.gate, "Go")
    result = await flaky.agent(effect=after).run(thread="t")
    assert [item.kind for item in result.pending] == ["uncertain"]
    assert len(flaky.contexts) == 1


async def test_a_tool_that_answers_its_cancellation_is_believed():
    @tool(timeout=0.01)
    async def act():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return Error("Rolled back.")

    model = Script(call("act"), "Sorry.")
    assert (await Agent(model, tools=[act]).run("Go")).output == "Sorry."
    assert model.told == ["Rolled back."]


async def test_only_the_call_that_was_running_is_in_doubt():
    gate, ran = Gate(), []

    @tool(on_unknown="tell_model")
    async def act(name: str):
        ran.append(name)
        if name == "second":
            await gate.hold()
        return name

    model = Script([call("act", name=name) for name in ("first", "second", "third")], "Done.")
    agent = Agent(model, tools=[act])
    await lose_process(agent, gate, "Go")
    assert ran == ["first", "second"]
    await agent.run(thread="t")
    assert ran == ["first", "second", "third"]
    assert [result.is_error for result in model.results] == [False, True, False]


async def test_a_write_that_ends_within_the_grace_leaves_no_doubt():
    gate = Gate()

    async def act(ctx: Context):
        gate.reached.set()
        await until(lambda: ctx.cancelled)
        return "Paid."

    model = Script(call("act"), "Done.")
    agent = Agent(model, tools=[act])
    async with Runtime(agent, grace_seconds=30) as runtime:
        running = asyncio.create_task(runtime.run("Go", thread="t"))
        await until(gate.reached.is_set)
        running.cancel()
    assert (await agent.run(thread="t")).output == "Done."
    assert model.told == ["Paid."]
