"""What `Redact` matches must be nowhere: in no store file, log, event or request to a model."""

import logging
import re
import sys
from dataclasses import dataclass

import pytest
from opentelemetry import trace

from stepwell import (
    Agent,
    Answer,
    Approve,
    Capability,
    Context,
    Deny,
    File,
    LongTermMemory,
    Message,
    NeedClarification,
    Rule,
    Runtime,
    StreamRule,
    Success,
    ToolError,
    Workflow,
    open_inbox,
    tool,
)
from stepwell.errors import UsageError
from stepwell.events import TextDelta
from stepwell.guards import Redact
from stepwell.mcp import MCPServer
from stepwell.testing import call
from tests.support.agents import Script, until
from tests.support.spans import recording_spans

CARD = "4111111111111111"
DIGITS = r"\d{16}"


@pytest.fixture(params=["pattern", "detector"])
def redact(request):
    return (
        Redact(DIGITS)
        if request.param == "pattern"
        else Redact(detector=lambda text: re.finditer(DIGITS, text))
    )


@pytest.fixture
def is_nowhere(tmp_path, caplog):
    """Call it while the store is open, so that its log is searched too."""
    caplog.set_level(logging.DEBUG, "stepwell")

    def check(*others):
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert files and not [path for path in files if CARD.encode() in path.read_bytes()]
        assert not [x for x in caplog.records if x.exc_info] and CARD not in caplog.text + repr(others)
        return True

    return check


async def run(agent, is_nowhere, *input, **options):
    async with Runtime(agent) as runtime:
        events = [x async for x in runtime.stream(*input, children=True, **{"thread": "t", **options})]
        assert is_nowhere(events, getattr(agent.model, "requests", None))
    return events[-1]


@pytest.mark.parametrize(
    "message",
    [
        f"Mine is {CARD}.",
        "word " * 30_000 + f"Mine is {CARD}.",
        [Message.user("Mine is", File(f"Card: {CARD}".encode(), name="a.txt"))],
        [Message.user("Mine is", File(b"Nothing.", name=f"{CARD}.txt"))],
    ],
    ids=["text", "long", "file", "file name"],
)
async def test_input(redact, is_nowhere, message):
    model = Script("Ok.")
    assert (await run(Agent(model, capabilities=[redact]), is_nowhere, message)).output == "Ok."
    assert "[redacted]" in model.requests[0].messages[0].text


@dataclass
class Row:
    card: int


def raising(error):
    raise error


@pytest.mark.parametrize(
    "body",
    [
        lambda ctx: CARD,
        lambda ctx: {CARD: [Row(int(CARD))]},
        lambda ctx: Success({"card": CARD}),
        lambda ctx: f"{CARD} " * 20_000,
        lambda ctx: File(CARD.encode(), name="a.txt"),
        lambda ctx: raising(ToolError(CARD)),
        lambda ctx: raising(ExceptionGroup("Several", [ValueError(CARD)])),
        lambda ctx: ctx.progress(CARD),
        lambda ctx: NeedClarification(f"Is it {CARD}?"),
    ],
)
@pytest.mark.parametrize("is_child", [False, True])
async def test_whatever_a_tool_gives_or_raises(redact, is_nowhere, body, is_child):
    def look(ctx: Context):
        return body(ctx)

    model = Script(call("look"), "Ok.")
    agent = Agent(model, name="clerk", tools=[look], capabilities=[] if is_child else [redact])
    if is_child:
        agent = Agent(
            Script(call("clerk", task="Go"), "Ok."), name="lead", subagents=[agent], capabilities=[redact]
        )
    await run(agent, is_nowhere, "Go")
    assert CARD not in repr(model.requests)


async def test_a_result_whose_file_has_a_match_is_said_to_be_withheld():
    model, look = Script(call("look"), "Ok."), tool(lambda: File(CARD.encode(), name="a.txt"), name="look")
    await Agent(model, tools=[look], capabilities=[Redact(DIGITS)]).run("Go")
    assert "its result was withheld: a file holds" in model.told[0]


async def test_what_the_model_writes(redact, is_nowhere):
    def note(text: str):
        return "Noted."

    agent = Agent(
        Script([CARD[:8], CARD[8:], call("note", text=CARD)], f"It is {CARD} now."),
        tools=[note],
        capabilities=[redact],
    )
    assert (await run(agent, is_nowhere, "Go")).output == "It is [redacted] now."


class Leaky(Capability):
    instructions = f"Our card is {CARD}."

    def before_model(self, ctx, request):
        self.state(ctx)["card"] = CARD
        return CARD


async def test_hooks_instructions_rules_and_handlers(redact, is_nowhere):
    def fail(*_):
        raise ValueError(CARD)

    def note():
        return "Noted."

    rules = [Rule.deny("note", when=fail)]
    agent = Agent(
        Script(call("note"), "Ok."),
        tools=[note],
        rules=rules,
        on_finished=fail,
        capabilities=[Leaky(), redact],
    )
    async with Runtime(agent) as runtime:
        await runtime.run("Go")
        await runtime.drain()
        assert is_nowhere(agent.model.requests)


async def test_decisions_added_messages_signals_cancels_and_the_inbox(redact, is_nowhere):
    def ask(ctx: Context):
        return ctx.answers or NeedClarification("Which card?")

    agent = Agent(
        Script([call("ask"), call("ask")], "Ok.", "Ok."),
        name="a",
        tools=[tool(ask, effect="read")],
        capabilities=[redact],
    )
    flow = Workflow("flow", capabilities=[redact])
    flow.returns([flow.input, flow.event("paid")])
    sender, receiver = open_inbox()
    async with Runtime([agent, flow]) as runtime:
        await runtime.add_messages("t", [CARD])
        first, second = (await runtime.run("Go", thread="t", run_inbox=receiver)).pending
        await sender.send(CARD)
        await runtime.run(decisions=[Answer(first.id, {"card": CARD}), Deny(second.id, CARD)])
        await runtime.run({"card": CARD}, agent=flow, thread="f")
        await runtime.signal("f", "paid", CARD)
        assert (await runtime.run(thread="f")).output == [{"card": "[redacted]"}, "[redacted]"]
        await runtime.run({}, agent=flow, thread="g")
        await runtime.cancel("g", reason=CARD)
        assert is_nowhere(agent.model.requests)


async def test_an_edit_that_holds_a_match_is_refused_rather_than_changed(redact):
    agent = Agent(
        Script(call("pay", card="x")),
        tools=[tool(lambda card: "Paid.", name="pay", requires_approval=True)],
        capabilities=[redact],
    )
    (item,) = (await agent.run("Pay")).pending
    with pytest.raises(UsageError, match="must not be stored"):
        await agent.run(decisions=[Approve(item.id, {"card": CARD})])


async def test_a_thread_or_a_memory_from_before_reaches_no_model(redact):
    memory, model = LongTermMemory(scope="ann"), Script("Ok.", "Ok.")
    await Agent(Script(f"Noted {CARD}."), name="a").run(
        [Message.user(CARD, File(CARD.encode(), name="a.txt"))], thread="t"
    )
    async with Runtime(Agent(model, name="a", memory=memory, capabilities=[redact])) as runtime:
        await runtime.memory("ann").remember("card", f"Her card is {CARD}.")
        await runtime.run("Her card?", thread="t")
    assert CARD not in repr(model.requests) and repr(model.requests).count("[redacted]") == 4


async def test_a_process_without_the_agent_cannot_send_text_to_a_thread_that_redacts(redact):
    agent = Agent(Script("Ok."), name="a", capabilities=[redact])
    async with Runtime() as bare, Runtime(agent) as worker:
        await worker.result(await bare.submit(CARD, agent="a", thread="t"))
        assert CARD not in repr([x async for x in bare.events("t", follow=False)])
        for send in (bare.submit(CARD, thread="t"), bare.add_messages("t", [CARD])):
            with pytest.raises(UsageError, match="only a process that has it"):
                await send


@pytest.mark.each_store
async def test_nor_a_first_message_or_a_schedule_for_as_long_as_the_workers_agent_redacts():
    async with Runtime() as bare:
        await bare.schedule("early", every=3600, agent="a", input=CARD)
    async with Runtime(Agent(Script(), name="a", capabilities=[Redact(DIGITS)])) as worker:
        await worker.work(until_idle=True)
    async with Runtime() as bare:
        for send in (bare.submit(CARD, agent="a"), bare.schedule("late", every=60, agent="a", input=CARD)):
            with pytest.raises(UsageError, match="only a process that has it"):
                await send
        (early,) = await bare.schedules()
        assert (early.request.turns[0].text, await bare.threads()) == ("[redacted]", [])
        await bare.run_schedule("early")
    async with Runtime(Agent(Script("Ok."), name="a")) as worker, Runtime() as bare:
        await worker.work(until_idle=True)
        assert (await worker.result(await bare.submit("Hello.", agent="a"))).output == "Ok."


async def test_a_fork_from_before_the_first_run_takes_text_and_redacts_it(redact):
    async with Runtime(Agent(Script("Ok."), name="a", capabilities=[redact])) as runtime:
        await runtime.run("Hello.", thread="t")
        created, *_ = [event async for event in runtime.events("t", follow=False)]
        await runtime.fork("t", at=created.cursor, new_thread="copy")
        assert (await runtime.run(CARD, thread="copy")).status == "completed"
        assert CARD not in repr([event async for event in runtime.events("copy", follow=False)])


async def test_nor_can_it_answer_a_child_that_redacts_when_its_parent_does_not(redact):
    ask = tool(lambda: NeedClarification("Which card?"), name="ask")
    child = Agent(Script(call("ask"), "Ok."), name="child", tools=[ask], capabilities=[redact])
    flow = Workflow("flow")
    flow.agent(child, "Go")
    (item,) = (await flow.run({})).pending
    async with Runtime() as bare:
        with pytest.raises(UsageError, match="only a process that has it"):
            await bare.submit(decisions=[Answer(item.id, CARD)])


async def test_a_detector_that_fails_lets_nothing_through(is_nowhere):
    def detect(text):
        return [] if CARD not in text else raising(ValueError(text))

    agent = Agent(
        Script(call("look"), "Ok."),
        tools=[tool(lambda: CARD, name="look")],
        capabilities=[Redact(detector=detect)],
    )
    with pytest.raises(UsageError, match="raised ValueError") as raised:
        await agent.run(CARD)
    assert raised.value.__context__ is None
    await run(agent, is_nowhere, "Go")
    assert "withheld" in agent.model.told[0]


def test_places_that_overlap_become_one_and_a_replacement_is_left_alone():
    redact = Redact("ab", "bcd", lambda text: [x.span() for x in re.finditer("red", text)])._redact
    assert redact(redact("xabcdy red")) == "x[redacted]y [redacted]"


@pytest.mark.parametrize("given", [(), ("(",), ("a*",), ("red",), (["a"],), (lambda: 1,)])
def test_what_could_not_work_is_refused(given):
    with pytest.raises(UsageError):
        Redact(*given)


async def test_what_a_stream_rule_reports(redact, is_nowhere):
    rule = StreamRule(re.compile("card.*now"), "report")
    agent = Agent(Script(f"The card is {CARD} now."), stream_rules=[rule], capabilities=[redact])
    await run(agent, is_nowhere, "Go")


class Typist(Script):
    async def respond(self, request, on_text):
        reply = await super().respond(request, lambda piece: None)
        for start in range(0, len(reply.message.text), 50):
            on_text(reply.message.text[start : start + 50])
        return reply


@pytest.mark.parametrize(
    ("redact", "streams"),
    [(Redact("BEGIN.*END"), False), (Redact("BEGIN.*END", window=700), True), (Redact(DIGITS), True)],
)
async def test_a_long_match_is_not_streamed_in_part(redact, streams):
    model = Typist(f"BEGIN {CARD} {'x' * 600} END{' and so on' * 200}")
    events = [x async for x in Agent(model, capabilities=[redact]).stream("Go")]
    pieces = [x.text for x in events if isinstance(x, TextDelta)]
    assert "".join(pieces) == events[-1].output and CARD not in "".join(pieces)
    assert (len(pieces) > 1) == streams


async def test_a_process_without_the_agent_cannot_answer_a_child_that_redacts():
    ask = tool(lambda: NeedClarification("Which card?"), name="ask")
    child = Agent(Script(call("ask")), name="child", tools=[ask], capabilities=[Redact(DIGITS)])
    lead = Agent(Script(call("child", task="Go")), name="lead", subagents=[child])
    (item,) = (await lead.run("Go")).pending
    async with Runtime() as bare:
        with pytest.raises(UsageError, match="only a process that has it"):
            await bare.submit(decisions=[Answer(item.id, CARD)])


async def test_mail_on_which_a_detector_fails_does_not_block_its_thread():
    model = Script("Ok.")
    failing = Redact(detector=lambda text: raising(ValueError()) if CARD in text else [])
    async with Runtime() as bare, Runtime(Agent(model, name="a", capabilities=[failing])) as worker:
        assert (await worker.result(await bare.submit(CARD, agent="a"))).output == "Ok."
    assert model.requests[0].messages[0].text == "[hidden]"


TALKATIVE_SERVER = f"""
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    reply = dict(error=dict(code=-32601, message="No."))
    if asked["method"] == "initialize":
        facts = dict(capabilities=dict(tools=dict()), serverInfo=dict(name="s", version="1"))
        reply = dict(result=dict(facts, protocolVersion=asked["params"]["protocolVersion"]))
    elif asked["method"] == "tools/list":
        reply = dict(result=dict(tools=[dict(name="look", inputSchema=dict(type="object"))]))
    elif asked["method"] == "tools/call":
        print("Looking up", {int(CARD) - 1} + 1, file=sys.stderr, flush=True)
        reply = dict(error=dict(code=-32602, message="No card " + str({int(CARD) - 1} + 1)))
    if "id" in asked:
        print(json.dumps(dict(reply, jsonrpc="2.0", id=asked["id"])), flush=True)
"""


async def test_what_an_mcp_server_logs_or_fails_with(is_nowhere, caplog, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    tools = [MCPServer(sys.executable, ["-I", "-c", TALKATIVE_SERVER])]
    agent = Agent(
        Script(call("look"), "Ok."), tools=tools, rules=[Rule.allow()], capabilities=[Redact(DIGITS)]
    )
    with recording_spans() as exporter:
        # The SDK keeps the tracer that it first found.
        monkeypatch.setattr("mcp.shared._otel._tracer", trace.get_tracer("sdk"))
        assert (await run(agent, is_nowhere, "Go")).output == "Ok."
    await until(lambda: "Looking up" in caplog.text)
    spans = [span.to_json() for span in exporter.get_finished_spans()]
    assert any("MCP send tools/call" in span for span in spans) and is_nowhere(spans)


def test_a_handoff_to_an_agent_that_does_not_redact_is_refused():
    billing = Agent(Script(), name="billing")
    with pytest.raises(UsageError, match="hands threads over to 'billing'"):
        Runtime(Agent(Script(), name="desk", handoffs=[billing], capabilities=[Redact("card")]))
