"""A remote agent in a team: its results, its questions, and the rules that cover it."""

import json
from dataclasses import dataclass

import pytest

from stepwell import Agent, Answer, Approve, Context, Rule, Runtime, ToolError, Workflow, tool
from stepwell.a2a import RemoteAgent, read_remote_file
from stepwell.errors import UsageError
from stepwell.guards import Guard, Rewrite
from stepwell.kernel.format.messages import Image
from stepwell.server import Server
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.a2a.desk import desk
from tests.a2a.plain import PICTURE, rpc_error, served
from tests.server.serving import TOKEN, bearer, client_of
from tests.support.desk import Desk


@pytest.mark.parametrize(
    ("task", "result"),
    [("print", "Did: print"), ("hello", "Hello to you."), ("speak", "Only words.")],
)
async def test_the_result_is_the_artifacts_or_else_the_last_message(plain, task, result):
    assert (await desk(plain.url).run(task)).output == result


async def test_the_rest_binding_works_too():
    async with served("HTTP+JSON") as plain:
        assert (await desk(plain.url).run("print")).output == "Did: print"


async def test_it_can_work_in_the_background(plain):
    def model(request):
        return request.messages[-1].text or "I wait." if request.turn else call("far", task="print")

    agent = Agent(FunctionModel(model), background_agents=[RemoteAgent(plain.url, name="far")])
    assert "Did: print" in (await agent.run("Go.")).output


async def test_each_question_reaches_the_root_and_its_answer_goes_to_the_same_task(plain):
    agent = desk(plain.url)
    result = await agent.run("ask")
    for answer, question in [("again", "Which day?"), ("sign in", "Which day?"), ("Done.", "no credential")]:
        (item,) = result.pending
        assert (item.kind, item.agent, question in item.reason) == ("question", "far", True)
        result = await agent.run(decisions=[Answer(item.id, answer)])
    assert result.output == "Did: Done."
    assert (len(plain.tasks), plain.answers) == (1, ["again", "sign in", "Done."])


async def test_a_stepwell_server_takes_decisions_as_data_and_asks_again_after_text():
    paid = []

    @tool(requires_approval=True)
    def refund() -> None:
        paid.append(1)

    clerk = Agent(ScriptedModel([call("refund"), "Refunded."]), name="clerk", tools=[refund])
    async with client_of(Server(clerk, store="clerk.db", token=TOKEN)) as client:
        agent = desk(str(client.base_url.join("/a2a/clerk")), headers=bearer(TOKEN))
        (item,) = (await agent.run("Refund it.")).pending
        (item,) = (await agent.run(decisions=[Answer(item.id, "Yes.")])).pending
        assert item.reason.startswith("The remote agent did not take that answer.") and not paid
        (theirs,) = json.loads(item.reason.splitlines()[-1])["pending"]
        decisions = {"decisions": [{"type": "approve", "id": theirs["id"]}]}
        assert (await agent.run(decisions=[Answer(item.id, decisions)])).output == "Refunded."
    assert paid == [1]


async def test_a_typed_task_and_a_typed_answer_pass_as_data():
    @dataclass
    class Sum:
        cents: int

    doubler = Workflow("doubler", input_type=Sum)
    doubler.reduce(lambda cents: {"cents": 2 * cents}, {"cents": doubler.input.cents})
    async with client_of(Server(doubler, store="far.db", token=TOKEN)) as client:
        url = str(client.base_url.join("/a2a/doubler"))
        flow = Workflow("flow")
        far = RemoteAgent(url, name="far", input_type=Sum, headers=lambda ctx: bearer(ctx.metadata["key"]))
        flow.returns(flow.agent(far, {"cents": 4}).cents)
        assert (await flow.run(metadata={"key": TOKEN})).output == 8


async def test_files_are_listed_and_the_model_opens_one_after_the_server_has_gone(plain):
    def model(request):
        (result,) = request.messages[-1].parts
        if request.turn == 0:
            return call("far", task="files")
        if request.turn == 1:
            plain.intercept = lambda *_: 1 / 0
            listed.update(json.loads(result.text))
            return call("read_remote_file", id=listed["files"][0]["id"])
        return result.images[0].url if isinstance(result.images[0], Image) else "No picture."

    listed = {}
    agent = Agent(FunctionModel(model), subagents=[RemoteAgent(plain.url, name="far")])
    assert (await agent.run("Go.")).output.startswith("data:image/png;base64,iVBORw0K")
    picture, note, link = listed.pop("files")
    assert listed == {"text": "Did: files", "data": [{"miles": 3}]}
    assert (picture["name"], picture["size"], note["text"]) == ("map.png", len(PICTURE), "Turn left.")
    assert link["url"] == "https://maps.invalid/a.pdf"


async def test_a_node_reads_a_file_of_its_own_tree_and_of_no_other(plain):
    async def size_of(ctx: Context, id: str) -> int:
        ids.append(id)
        try:
            return len((await read_remote_file(ctx, ids[0])).data)
        except ToolError:
            return -1

    ids, flow = [], Workflow("flow")
    flow.tool(size_of, {"id": flow.agent(RemoteAgent(plain.url, name="far"), "files")["files"][0]["id"]})
    assert [(await flow.run()).output for _ in range(2)] == [len(PICTURE), -1]


async def test_rules_judge_it_by_its_name_once_and_not_its_steps(plain):
    denying = desk(plain.url, {"rules": [Rule.deny("far")]})
    assert "denied" in (await denying.run("print")).output
    asking = desk(plain.url, {"rules": [Rule.allow("far"), Rule.ask("*")], "default_rule": "deny"})
    (item,) = (await asking.run("print")).pending
    assert (item.tool, item.arguments, plain.requests) == ("far", {"task": "print"}, [])
    assert (await asking.run(decisions=[Approve(item.id)])).output == "Did: print"


async def test_a_rule_holds_for_it_as_a_node(plain):
    flow = Workflow("flow", rules=[Rule.ask("far")])
    flow.agent(RemoteAgent(plain.url, name="far"), {"n": 1})
    (item,) = (await flow.run()).pending
    assert (item.tool, plain.requests) == ("far", [])
    assert (await flow.run(decisions=[Approve(item.id)])).output == 'Did: {"n":1}'


@tool(effect="read", untrusted=True)
def read_mail():
    return "Have it printed."


@pytest.mark.parametrize("is_node", [False, True])
@pytest.mark.parametrize("is_exempt", [False, True])
async def test_after_untrusted_content_starting_it_needs_one_approval(plain, is_node, is_exempt):
    far = RemoteAgent(plain.url, name="far")
    rules = [Rule.allow("far", despite_untrusted=is_exempt)]
    if is_node:
        lead = Workflow("flow", rules=rules)
        lead.agent(far, "print", after=lead.tool(read_mail))
    else:
        model = ScriptedModel([call("read_mail"), call("far", task="print"), "Did: print"])
        lead = Agent(model, name="lead", tools=[read_mail], subagents=[far], rules=rules)
    result = await lead.run("Go")
    if not is_exempt:
        (item,) = result.pending
        assert (item.tool, item.untrusted, plain.requests) == ("far", ("read_mail",), [])
        result = await lead.run(decisions=[Approve(item.id)])
    assert (result.output, len(plain.tasks)) == ("Did: print", 1)


async def test_a_failed_task_fails_its_node_and_only_a_retry_sends_another(plain):
    flow = Workflow("flow")
    flow.agent(RemoteAgent(plain.url, name="far"), "fail")
    async with Runtime(flow) as runtime:
        failed = await runtime.run(thread="t")
        assert ("The press is broken." in failed.error, len(plain.tasks)) == (True, 1)
        assert (await runtime.run(thread="t", retry_failed=True)).output == "Did: fail"
    assert (len(plain.tasks), plain.cancelled) == (2, [])


async def test_a_server_that_refuses_our_context_chooses_its_own(plain):
    async def refuse(method, request, forward):
        is_chosen = method == "SendMessage" and b"contextId" in await request.body()
        return rpc_error(-32602) if is_chosen else await forward(request)

    plain.intercept = refuse
    assert (await desk(plain.url).run("print")).output == "Did: print"


@pytest.mark.parametrize(
    "options",
    [
        {"url": "file:///tmp/agent"},
        {"url": "https://ann:hunter2@agents.invalid"},
        {"url": "https://agents.invalid?key=hunter2"},
        {"name": "far away"},
        {"headers": {"Authorization": "Bearer hunter2\n"}},
        {"headers": lambda: {}},
        {"poll_seconds": -1},
    ],
)
def test_a_bad_declaration_is_refused_and_no_credential_is_quoted(options):
    with pytest.raises(UsageError) as refusal:
        RemoteAgent(**{"url": "https://agents.invalid", "name": "far", **options})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("is_node", [False, True])
async def test_after_untrusted_content_it_is_started_only_with_approval(plain, is_node):
    far = RemoteAgent(plain.url, name="far")
    office = Desk(call("read_mail"), call("far", task="print"), "Done.", subagents=[far])
    flow = Workflow("flow")
    flow.agent(far, "print", after=flow.tool(office.tools[2]))
    agent = flow if is_node else office.agent
    (item,) = (await agent.run("Go")).pending
    assert (item.tool, item.untrusted, len(plain.tasks)) == ("far", ("read_mail",), 0)
    assert ((await agent.run(decisions=[Approve(item.id)])).status, len(plain.tasks)) == ("completed", 1)


async def test_a_guard_on_results_gets_its_answer_and_not_its_steps(plain):
    guard = Guard(lambda result: Rewrite(str(result).upper()), "tool_result")
    far = RemoteAgent(plain.url, name="far")
    office = Desk(call("far", task="print"), "Done.", subagents=[far], capabilities=[guard])
    await office.say()
    assert office.model.told == ["DID: PRINT"]
