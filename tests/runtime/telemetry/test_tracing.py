"""Every model here is scripted."""

import asyncio
import json
import logging
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE

from stepwell import (
    Agent,
    Approve,
    File,
    Limits,
    Message,
    Milestone,
    ModelSettings,
    Rule,
    Runtime,
    StreamRule,
    Verifier,
    Workflow,
    tool,
)
from stepwell.models import ModelError, ModelFault, ModelReply, ProviderBlock, Usage
from stepwell.runtime.telemetry import tracing
from stepwell.testing import ScriptedModel, call
from tests.support.runs import Gate
from tests.support.spans import recording_spans
from tests.support.streaming import Streamer, finished


@pytest.fixture
def spans(monkeypatch):
    monkeypatch.delenv(tracing.CAPTURE_VARIABLE, raising=False)
    with recording_spans() as exporter:
        yield lambda: sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)


def inside(name):
    return trace.get_tracer("test").start_as_current_span(name)


def find(order: str):
    with inside("query"):
        return "private result"


def support(name="openai:gpt-4o", tools=(find,), **options):
    answer = finished("complete", "private answer", usage=Usage(30, 4, 20, 5))
    model = Streamer(call("find", order="private order"), answer, name=name)
    return Agent(model, name="support", instructions="private instructions", tools=tools, **options)


def parents(spans):
    names = {span.context.span_id: span.name for span in spans}
    return [(span.name, span.parent and names[span.parent.span_id]) for span in spans]


def errors(spans):
    assert all((ERROR_TYPE in span.attributes) != span.status.is_ok for span in spans)
    return [(span.name.split()[0], span.attributes.get(ERROR_TYPE)) for span in spans]


@pytest.mark.parametrize("is_sync", [False, True])
async def test_spans_nest_from_the_caller_down_to_what_a_tool_does(spans, is_sync):
    with inside("request"):
        support().run_sync("Hi.") if is_sync else await support().run("Hi.")
    assert parents(spans()) == [
        ("request", None),
        ("invoke_agent support", "request"),
        ("chat gpt-4o", "invoke_agent support"),
        ("execute_tool find", "invoke_agent support"),
        ("query", "execute_tool find"),
        ("chat gpt-4o", "invoke_agent support"),
    ]


async def test_parallel_tools_and_the_model_each_keep_their_own_spans(spans):
    both = asyncio.Barrier(2)

    async def work(ctx):
        await both.wait()
        with inside(f"in {ctx.tool}"):
            return "ok"

    async def send():
        with inside("POST"):
            pass

    tools = [tool(work, name=name, effect="read") for name in "ab"]
    await Agent(Streamer([call("a"), call("b"), send], "Done."), tools=tools).run("Hi.")
    wanted = {("in a", "execute_tool a"), ("in b", "execute_tool b"), ("POST", "chat scripted")}
    assert wanted <= set(parents(spans()))


async def test_each_run_in_one_runtime_nests_under_its_own_caller(spans):
    async with Runtime(Agent(Streamer("Hi."))) as runtime:
        for name in ("first", "second"):
            with inside(name):
                await runtime.run("Hi.", thread="t")
    assert [parent for name, parent in parents(spans()) if name == "invoke_agent"] == ["first", "second"]


async def test_names_and_attributes_follow_the_conventions(spans, monkeypatch):
    monkeypatch.setenv(tracing.CAPTURE_VARIABLE, "true")
    settings = ModelSettings(temperature=0, max_tokens=9, top_p=1, reasoning_effort="low", stop="END")
    result = await support(settings=settings).run("Hi.", thread="t")
    agent, _, called, _, chat = spans()
    known = {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}
    # These came after the GenAI conventions left the repository that the package is made from.
    known |= {"gen_ai.usage.cache_write.input_tokens", "gen_ai.request.reasoning.level"}
    operations = conventions.GenAiOperationNameValues
    for span, operation, kind in (
        (agent, operations.INVOKE_AGENT, trace.SpanKind.INTERNAL),
        (called, operations.EXECUTE_TOOL, trace.SpanKind.INTERNAL),
        (chat, operations.CHAT, trace.SpanKind.CLIENT),
    ):
        assert {name for name in span.attributes if not name.startswith("stepwell.")} <= known
        assert (span.attributes[conventions.GEN_AI_OPERATION_NAME], span.kind) == (operation.value, kind)
    assert (agent.attributes["gen_ai.agent.name"], agent.attributes["stepwell.run.id"]) == (
        "support",
        result.run_id,
    )
    assert {
        "gen_ai.tool.name": "find",
        "gen_ai.agent.name": "support",
        "gen_ai.conversation.id": "t",
    }.items() <= called.attributes.items()
    assert {
        "gen_ai.conversation.id": "t",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.request.temperature": 0,
        "gen_ai.request.reasoning.level": "low",
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 4,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_write.input_tokens": 5,
    }.items() <= chat.attributes.items()
    assert chat.attributes["stepwell.usage.cost"] > 0


@pytest.mark.parametrize(
    "prefix",
    [
        "openai",
        "openai-chat",
        "openai-responses",
        "anthropic",
        "azure",
        "gemini",
        "vertex",
        "mistral",
        "groq",
    ],
)
async def test_providers_go_by_their_conventional_names(spans, prefix):
    await Agent(Streamer("Hi.", name=f"{prefix}:m")).run("Hi.")
    agent, chat = (span.attributes.get(conventions.GEN_AI_PROVIDER_NAME) for span in spans())
    assert agent is None
    assert chat in [name.value for name in conventions.GenAiProviderNameValues]


async def test_there_is_no_content_by_default_in_spans_or_in_the_log(spans, caplog):
    caplog.set_level(logging.DEBUG, "stepwell")
    result = await support().run("private question")
    assert f"run {result.run_id} completed" in caplog.text
    assert len(spans()) == 5
    assert "private" not in "".join(span.to_json() for span in spans()) + caplog.text


async def test_content_on_request_is_json_even_when_it_is_cut(spans, monkeypatch):
    monkeypatch.setenv(tracing.CAPTURE_VARIABLE, "true")
    await support().run("x" * (tracing.MAX_CONTENT_CHARACTERS + 1))
    _, first, called, _, last = (span.attributes for span in spans())
    (question,) = json.loads(first["gen_ai.input.messages"])
    assert question["parts"] == [{"type": "text", "content": "x" * tracing.MAX_CONTENT_CHARACTERS}]
    assert json.loads(first["gen_ai.system_instructions"])[0]["content"] == "private instructions"
    assert json.loads(called["gen_ai.tool.call.arguments"]) == {"order": "private order"}
    assert called["gen_ai.tool.call.result"] == "private result"
    assert json.loads(last["gen_ai.input.messages"])[0]["role"] == "tool"
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"] == "private answer"


async def test_a_run_that_waits_has_a_span_for_each_stretch(spans):
    agent = support(tools=[tool(find, requires_approval=True)])
    result = await agent.run(decisions=[Approve((await agent.run("Hi.")).pending[0].id)])
    stretches = [span for span in spans() if span.name.startswith("invoke_agent")]
    assert [span.attributes["stepwell.run.id"] for span in stretches] == [result.run_id] * 2
    assert {error for _, error in errors(spans())} == {None}


async def test_failures_are_marked_without_their_words(spans):
    @tool(effect="read")
    def find():
        raise ValueError("private")

    first = Streamer(ModelError(ModelFault("fatal", "private")))
    second = Streamer(call("find"), "bad")
    await Agent(first, fallback_models=[second], tools=[find], stream_rules=[StreamRule("bad", "stop")]).run(
        "Hi."
    )
    assert errors(spans()) == [
        ("invoke_agent", "stream_rule"),
        ("chat", "fatal"),
        ("chat", None),
        ("execute_tool", "raised"),
        ("chat", "stream_rule"),
    ]
    assert {span.name for span in spans() if "chat" in span.name} == {"chat scripted"}
    assert "private" not in "".join(span.to_json() for span in spans())


async def test_a_run_that_fails_before_any_call_has_a_span(spans):
    await Agent(Streamer("Hi."), limits=Limits(cost=1)).run("Hi.")
    assert errors(spans()) == [("invoke_agent", "agent_error")]


async def test_a_cancel_ends_every_span(spans):
    gate = Gate()
    async with Runtime(Agent(Streamer(gate.pass_through))) as runtime:
        running = asyncio.create_task(runtime.run("Hi.", thread="t"))
        await gate.reached()
        await runtime.cancel("t")
        await running
    assert errors(spans()) == [("invoke_agent", "cancelled"), ("chat", "cancelled")]


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_broken_span_processor_does_not_stop_the_run(spans, hook):
    processor = SpanProcessor()
    setattr(processor, hook, lambda *_, **__: 1 / 0)
    trace.get_tracer_provider().add_span_processor(processor)
    assert (await Agent(Streamer("Hi.")).run("Hi.")).output == "Hi."


def test_without_a_provider_nothing_is_traced_or_even_imported():
    assert tracing.start("t") is None
    program = (
        "import sys, stepwell, stepwell.testing as testing\n"
        "stepwell.Agent(testing.ScriptedModel(['Hi.'])).run_sync('Hi.', store=':memory:').output\n"
        "assert not {'opentelemetry', 'prometheus_client'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


async def test_a_summary_has_a_chat_span_with_its_tokens(spans):
    model = ScriptedModel(["A long answer. " * 40] * 14)
    agent = Agent(model, context_window=2000)
    results = [await agent.run("More.", thread="t") for _ in range(14)]
    chats = [span.attributes for span in spans() if span.name == "chat scripted"]
    assert any(chat.get("stepwell.purpose") == "summary" for chat in chats)
    counted = sum(chat["gen_ai.usage.input_tokens"] for chat in chats)
    assert counted == sum(result.usage.input_tokens for result in results)


def desk(child):
    return Agent(ScriptedModel([call("support", task="Hi."), "Done."]), name="desk", subagents=[child])


def traces(spans):
    return len({span.context.trace_id for span in spans})


@pytest.mark.parametrize("by_worker", [False, True])
async def test_a_tree_is_one_trace_with_each_child_under_its_parent(spans, caplog, by_worker):
    async with Runtime(desk(support())) as runtime:
        run_id = await runtime.submit("Hi.", thread="t")
        await (runtime.work(concurrency=1, until_idle=True) if by_worker else runtime.result(run_id))
    assert [pair for pair in parents(spans()) if pair[0].startswith("invoke")] == [
        ("invoke_agent desk", None),
        ("invoke_agent support", "invoke_agent desk"),
        ("invoke_agent desk", "invoke_agent desk"),
    ]
    child = next(span.attributes for span in spans() if span.name == "invoke_agent support")
    assert (child["stepwell.parent.run.id"], child["stepwell.root.thread.id"]) == (run_id, "t")
    assert (traces(spans()), caplog.text) == (1, "")
    assert child["stepwell.run.id"] not in tracing._anchors


@pytest.mark.parametrize("is_same_process", [True, False])
async def test_a_child_that_another_request_resumes_goes_under_that(spans, is_same_process):
    agent = desk(support(tools=[tool(find, requires_approval=True)]))
    with inside("ask"):
        waiting = await agent.run("Hi.")
    if not is_same_process:
        tracing._anchors.clear()
    with inside("approve"):
        await agent.run(decisions=[Approve(waiting.pending[0].id)])
    first, second = (span for span in spans() if span.name == "invoke_agent support")
    assert ("invoke_agent support", "approve") in parents(spans())
    assert [link.context.span_id for link in second.links] == [first.parent.span_id] * is_same_process
    assert second.attributes["stepwell.parent.run.id"] == waiting.run_id


async def test_a_workflow_has_its_own_kind_of_span_and_a_tool_node_only_that_of_its_call(spans, caplog):
    flow = Workflow("flow", rules=[Rule.deny("writer", when=lambda ctx, arguments: False)])
    flow.agent(Agent(Streamer("Done."), name="writer"), flow.tool(find, {"order": "A"}))
    result = await flow.run("Hi.")
    assert set(parents(spans())) == {
        ("invoke_workflow flow", None),
        ("invoke_workflow flow", "invoke_workflow flow"),
        ("execute_tool find", "invoke_workflow flow"),
        ("query", "execute_tool find"),
        ("invoke_agent writer", "invoke_workflow flow"),
        ("chat scripted", "invoke_agent writer"),
    }
    first, node, *_ = (span.attributes for span in spans())
    assert first[conventions.GEN_AI_WORKFLOW_NAME] == "flow"
    assert node["stepwell.parent.run.id"] == result.run_id
    assert (traces(spans()), caplog.text) == (1, "")


async def test_a_failed_node_marks_its_call_and_its_workflow(spans):
    flow = Workflow("flow")
    flow.reduce(lambda: 1 / 0, {})
    await flow.run("Hi.")
    assert errors(spans())[1:] == [("execute_tool", "raised"), ("invoke_workflow", "node_failed")]


async def test_after_a_handoff_the_work_is_the_other_agents(spans):
    other = Agent(Streamer("Done.", name="openai:m"), name="other")
    await Agent(Streamer(call("transfer_to_other")), name="triage", handoffs=[other]).run("Hi.")
    assert parents(spans()) == [
        ("invoke_agent triage", None),
        ("chat scripted", "invoke_agent triage"),
        ("execute_tool transfer_to_other", "invoke_agent triage"),
        ("invoke_agent other", "invoke_agent triage"),
        ("chat m", "invoke_agent other"),
    ]


async def test_a_judge_has_a_chat_span_with_its_tokens(spans):
    judge = Verifier.model(Streamer("FAIL: no.", "PASS", name="anthropic:judge"))
    result = await Agent(ScriptedModel(["One.", "Two."]), milestones=[Milestone("m", "Done.", judge)]).run(
        "Hi."
    )
    chats = [span.attributes for span in spans() if span.name.startswith("chat")]
    verdicts = [chat for chat in chats if chat.get("stepwell.purpose") == "verdict"]
    assert [(chat["gen_ai.provider.name"], chat["stepwell.milestone.passed"]) for chat in verdicts] == [
        ("anthropic", False),
        ("anthropic", True),
    ]
    assert sum(chat["gen_ai.usage.input_tokens"] for chat in chats) == result.usage.input_tokens


async def test_a_file_and_a_providers_block_are_described_without_their_content(spans, monkeypatch):
    monkeypatch.setenv(tracing.CAPTURE_VARIABLE, "true")
    block = ProviderBlock("web_search", "private", "private", "private")
    model = ScriptedModel([ModelReply(Message.assistant(block, "Done."), Usage(5, 4, reasoning_tokens=3))])
    await Agent(model).run(Message.user(File(b"private", name="a.txt"), File("https://a.example/b?private")))
    chat = spans()[1].attributes
    file = json.loads(chat["gen_ai.input.messages"])[0]["parts"][0]
    assert (file["type"], file["name"], file["mime_type"], file["size"]) == ("file", "a.txt", "text/plain", 7)
    assert ("web_search" in chat["gen_ai.output.messages"], "private" in str(dict(chat))) == (True, False)
    assert chat[conventions.GEN_AI_USAGE_REASONING_OUTPUT_TOKENS] == 3
