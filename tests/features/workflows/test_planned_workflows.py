import json

import pytest

from stepwell import Error, Milestone, Runtime, Success, tool
from stepwell.testing import call
from tests.support.runs import approve
from tests.support.teams import Ledger, relay


@tool(effect="read")
async def add(numbers: list[int]):
    return sum(numbers)


def node(id, kind="tool", target="add", **fields):
    return {"id": id, "kind": kind, "target": target, **fields}


def plan(*nodes, **options):
    return call("run_workflow", nodes=nodes, **options)


def planner(*replies, tools=(), **options):
    return relay(
        "boss", *replies, tools=[add, *tools], subagents=[relay("echo")], plans_workflows=True, **options
    )


async def test_a_model_submits_a_graph_in_any_order_and_extends_it(path):
    first = plan(
        node("total", "reduce", input={"numbers": "${each}"}),
        node("each", "map", over=[1, 2], input={"numbers": ["${item}", "${index}"]}),
    )
    second = plan(node("say", "agent", "echo", input="It is $${total}, or ${$}{total}."))
    result = await planner(first, second).run("hi", store=path)
    assert json.loads(result.output) == {"say": {"status": "completed", "output": "It is $4, or ${total}."}}


async def test_a_node_binds_to_what_a_tool_exported_earlier(path):
    async def fetch():
        return Success({"prices": [3, 4]})

    agent = planner(call("fetch"), plan(node("sum", input={"numbers": "${prices}"})), tools=[fetch])
    assert json.loads((await agent.run("hi", store=path)).output)["sum"]["output"] == 7


async def test_in_the_background_the_model_extends_a_graph_that_is_still_running(path):
    ledger = Ledger()
    agent = planner(
        plan(node("slow", target="pay", input={"order": "A7"}), background=True),
        plan(node("next", "agent", "echo", input="after ${slow}"), background=True),
        tools=[ledger.gated],
    )
    waiting = await agent.run("hi", store=path)
    assert '"output":"after paid A7"' in (await agent.run(decisions=approve(waiting), store=path)).output


async def test_a_model_retries_the_failed_items_alone(path):
    calls = []

    async def flaky(n: int):
        calls.append(n)
        return Error("Not now.") if calls == [0, 1] else n

    agent = planner(
        plan(node("m", "map", "flaky", over=[0, 1, 2], input={"n": "${item}"})),
        plan(retry=["m"]),
        tools=[flaky],
    )
    async with Runtime(agent, store=":memory:") as runtime:
        result = await runtime.run("hi")
        first = json.loads((await runtime.snapshot(result.thread)).messages[2].results[0].text)["m"]
    assert (first["output"], first["not_completed"]) == (
        [0, 2],
        [{"index": 1, "status": "failed", "error": "Not now."}],
    )
    assert (json.loads(result.output)["m"]["output"], calls) == ([0, 1, 2], [0, 1, 2, 1])


ONE = {"numbers": [1]}


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (node("b", input={"numbers": "${b}"}), "Node 'b' is in a cycle: b -> b"),
        (
            node("b", target="absent"),
            "Node 'b' names 'absent', but there is no such tool. There are: add, pay",
        ),
        (node("b", "agent", "absent", input="x"), "no such agent. There are: echo"),
        (node("b", target="run_workflow"), "no such tool"),
        (node("b"), "Node 'b' leaves the input 'numbers' of add unbound"),
        (
            node("b", input={"numbers": "${nobody.x}"}),
            "Node 'b' binds ${nobody.x}, but nothing is named 'nobody'",
        ),
        (node("b", input={"numbers": "${item}"}), "nothing is named 'item'"),
        (node("b", input=ONE, after=["c"]), "Node 'b' comes after 'c', which is not a node"),
        (node("b", input=ONE, over=[1]), "Node 'b' is of kind tool, which has no `over`"),
        (node("b", "loop", input=ONE, times=10**6), "Node 'b' has times=1000000"),
        (
            node("b", "loop", input=ONE, times=2, until="${last} == 1"),
            "Node 'b' needs one binding as `until`",
        ),
        (node("b", "event", "a\nb"), "whose name is not printable"),
        (node("b", "reduce", "pay", input={"order": "x"}), "has effects"),
        (node("a", input=ONE), "Node 'a' exists already"),
        (node("b", "dance"), "invalid arguments: nodes.1.kind"),
    ],
)
async def test_a_bad_graph_goes_back_to_the_model_and_nothing_starts(path, bad, error):
    ledger = Ledger()
    agent = planner(plan(node("a", target="pay", input={"order": "A7"}), bad), tools=[ledger.pay])
    assert (error in (await agent.run("hi", store=path)).output, ledger.paid) == (True, [])


async def test_an_agent_must_be_allowed_to_plan(path):
    result = await relay("boss", plan(node("a", input=ONE)), tools=[add]).run("hi", store=path)
    assert "there is no tool named 'run_workflow'" in result.output


async def test_a_graph_is_no_way_around_a_locked_tool(path):
    phase = Milestone("m", "Done.", lambda ctx, answer: True, unlocks=["add"])
    result = await planner(plan(node("a", input=ONE)), milestones=[phase]).run("hi", store=path)
    assert "Node 'a' uses add. It is locked until the phase 'm' has passed." in result.output
