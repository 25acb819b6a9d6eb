"""Copies of a thread that has spooled results."""

import re

import pytest

from stepwell import Agent, Runtime, tool
from stepwell.events import CallEnded, RunStarted
from stepwell.testing import FunctionModel, call
from tests.support.runs import records
from tests.support.windows import prose, said

pytestmark = pytest.mark.each_store


@tool(effect="read")
def dump(code: str) -> str:
    """Two chunks long, with the code in the second and out of the preview."""
    return f"{prose(50_000)} The code is {code}. {prose(5_000)}"


def reply(request):
    """Obeys "dump CODE" and "read N", which searches the Nth stored text. It then repeats the result."""
    last = request.messages[-1]
    if not last.text:
        return last.results[0].text if "The code is" in last.results[0].text else "Done."
    verb, word = last.text.split()[-2:]
    if verb == "dump":
        return call("dump", code=word)
    refs = list(dict.fromkeys(re.findall(r"ref '([^']+)'", said(request))))
    return call("read_stored_text", ref=refs[int(word)], search="The code is")


reader = Agent(FunctionModel(reply), name="reader", tools=[dump])


async def code(runtime, thread, number):
    output = (await runtime.run(f"read {number}", thread=thread, agent="reader")).output
    return re.findall(r"The code is (\w+)", output)


@pytest.mark.parametrize("original", ["kept", "deleted"])
async def test_a_fork_reads_what_was_spooled_before_it_and_after(original):
    async with Runtime(reader) as runtime:
        await runtime.run("dump alpha", thread="t")
        fork = await runtime.fork("t")
        await runtime.run("dump beta", thread="t")
        await runtime.run("dump gamma", thread=fork)
        assert await code(runtime, "t", 1) == ["beta"]
        if original == "deleted":
            await runtime.delete("t")
    async with Runtime(reader) as runtime:
        assert [await code(runtime, fork, number) for number in (0, 1)] == [["alpha"], ["gamma"]]


async def test_a_fork_from_the_middle_of_a_run_has_only_the_texts_up_to_there():
    async with Runtime(reader) as runtime:
        for word in ("alpha", "beta"):
            await runtime.run(f"dump {word}", thread="t")
        first, _ = await records(runtime, "t", CallEnded)
        early = await runtime.fork("t", at=(await records(runtime, "t", RunStarted))[0].cursor)
        fork = await runtime.fork("t", at=first.cursor)
        await runtime.delete("t")
        assert await code(runtime, fork, 0) == ["alpha"]
        assert "beta" not in "".join([line async for line in runtime.export(fork)])
        assert not any("The code is" in line for line in [line async for line in runtime.export(early)])


async def test_a_fork_of_a_childs_fork_keeps_its_text_through_deletes_and_an_export(tmp_path):
    boss = Agent(
        FunctionModel(lambda request: "Done." if request.turn else call("reader", task="dump alpha")),
        name="boss",
        subagents=[reader],
    )
    async with Runtime(boss) as source, Runtime(reader, store=tmp_path / "other.db") as target:
        await source.run("Go.", thread="t")
        [child] = await source.threads(parent="t")
        first = await source.fork(child.id)
        await source.delete("t")
        second = await source.fork(first)
        await source.delete(first)
        assert await target.import_(source.export(second)) == [second]
        assert await code(target, second, 0) == ["alpha"]
