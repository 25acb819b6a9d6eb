"""A verb whose thread is deleted under it leaves nothing behind, and never reaches a new one with that id."""

from contextlib import suppress
from contextvars import ContextVar
from itertools import count

import pytest

from stepwell import Agent, Limits, Runtime, tool
from stepwell.errors import NotFound, ThreadBusy, WrongOwner
from stepwell.testing import FunctionModel, call
from tests.support.runs import collect

pytestmark = pytest.mark.each_store


def reply(request):
    return call("pay") if request.messages[-1].text.endswith("pay") else request.messages[0].text


AGENT = Agent(FunctionModel(reply), name="a", tools=[tool(lambda: 1, name="pay", requires_approval=True)])
VERBS = {
    "aside": lambda runtime, t, runs: runtime.submit("apples", thread=t, on_busy="aside"),
    "fork": lambda runtime, t, runs: runtime.fork(t, at=runs.cursor),
    "amend": lambda runtime, t, runs: runtime.submit(thread=t, limits=Limits(steps=7654321)),
    "continue": lambda runtime, t, runs: runtime.submit("apples", continue_run_id=runs.waiting),
    "add_messages": lambda runtime, t, runs: runtime.add_messages(t, ["apples"]),
    "signal": lambda runtime, t, runs: runtime.signal(t, "ripe", "apples"),
    "cancel": lambda runtime, t, runs: runtime.cancel(run_id=runs.waiting, reason="apples"),
    "result": lambda runtime, t, runs: runtime.result(runs.ended),
    "follow": lambda runtime, t, runs: collect(runtime.follow(runs.ended)),
    "snapshot": lambda runtime, t, runs: runtime.snapshot(t),
    "search": lambda runtime, t, runs: runtime.threads(owner="ann", search="hello"),
}
USES = ("view", "threads", "runs", "read", "commit", "load", "first_matches", "entries_at")
in_verb = ContextVar("in_verb", default=False)


class Runs:
    async def make(self, runtime, thread, owner, subject):
        self.ended = (await runtime.run(f"hello {subject}", thread=thread, owner=owner)).run_id
        self.cursor = (await collect(runtime.events(thread, follow=False)))[-1].cursor
        self.waiting = (await runtime.run("pay", thread=thread)).run_id
        await runtime.drain()
        return self


@pytest.mark.parametrize("verb", VERBS)
async def test_the_thread_is_replaced_before_each_use_of_the_store(path, verb, monkeypatch):
    async with Runtime(AGENT, store=path) as runtime, Runtime(AGENT, store=path) as other:

        def racing(use):
            async def raced(*arguments, **options):
                nonlocal uses_left, new_runs
                if in_verb.get() and (uses_left := uses_left - 1) == -1:
                    with suppress(ThreadBusy):
                        await other.delete(thread)
                        new_runs = await Runs().make(other, thread, "bob", "secrets")
                return await use(*arguments, **options)

            return raced

        for name in USES:
            monkeypatch.setattr(runtime._store, name, racing(getattr(runtime._store, name)))
        # Before its first use of the store, a verb that names only an id means the new thread.
        for uses in count(1):
            thread, uses_left, new_runs, answer = f"t{uses}", uses, None, None
            runs = await Runs().make(runtime, thread, "ann", "apples")
            token = in_verb.set(True)
            with suppress(NotFound):
                answer = await VERBS[verb](runtime, thread, runs)
            in_verb.reset(token)
            await runtime.drain()
            if uses_left >= 0:
                break
            if new_runs:
                stored = "".join(await collect(runtime.export(thread)))
                assert "apples" not in stored and "7654321" not in stored and runs.waiting not in stored
                assert "secrets" not in repr(answer) and new_runs.ended not in repr(answer)
                if verb == "fork":
                    assert await runtime.threads(owner="ann") == []
        assert uses > 1


async def test_a_schedule_with_no_owner_stays_out_of_a_thread_that_an_owner_has_made_since(path):
    async with Runtime(AGENT, store=path) as runtime:
        await runtime.schedule("early", every=3600, input="apples", thread="t")
        await runtime.run("hello", thread="t", owner="bob")
        with pytest.raises(WrongOwner):
            await runtime.run_schedule("early")
        await runtime.schedule("late", every=3600, input="pears", thread="t")
        assert (await runtime.result(await runtime.run_schedule("late", owner="bob"))).thread == "t"
