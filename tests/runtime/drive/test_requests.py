"""Every field of `RunRequest` does something. `EFFECTS` holds the proof for each."""

import time
from datetime import UTC, datetime

import pytest

from stepwell import (
    Agent,
    Approve,
    Error,
    Image,
    Limits,
    Message,
    ModelSettings,
    Overrides,
    Rule,
    RunRequest,
    Runtime,
    ToolSchema,
    Workflow,
    open_inbox,
)
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.core.state import State
from stepwell.kernel.features.rewinds.feature import is_busy
from stepwell.kernel.features.workflows.requests import is_chat
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.records import RequestAccepted
from tests.support.model_server import ModelServer, error
from tests.support.runs import Shop, approve, texts

EFFECTS = {}
LOOK = RunRequest("t", "look")


def shows(*fields):
    def register(check):
        EFFECTS.update(dict.fromkeys(fields, check))
        return check

    return register


def given(request, field, value):
    return getattr(request, f"with_{field}")(value)


@shows("thread_id")
async def _thread(runtime, shop, field):
    for thread, text in (("t", "one"), ("u", "apart"), ("t", "two")):
        assert (await runtime.run(RunRequest(thread, text))).thread == thread
    assert await texts(runtime, "t") == ["one", "re: one", "two", "re: two"]
    assert (await runtime.run(RunRequest(None, "new"))).thread not in ("t", "u")


@shows("messages")
async def _messages(runtime, shop, field):
    image = Image("data:image/png;base64,AAAA")
    await runtime.run(LOOK.with_messages(["one", Message.user("two", image)]))
    assert list(shop.requests[0].messages) == [Message.user("one", "two", image)]


@shows("messages_already_persisted")
async def _persisted(runtime, shop, field):
    await runtime.add_messages("t", ["hello"])
    await runtime.run(RunRequest("t", "hello").with_messages_already_persisted())
    assert await texts(runtime, "t") == ["hello", "re: hello"]


@shows("decisions")
async def _decisions(runtime, shop, field):
    waiting = await runtime.run("refund")
    assert (await runtime.run(RunRequest().with_decisions(approve(waiting)))).output == "re: refunded"


@shows("agent_id")
async def _agent(runtime, shop, field):
    requests = [RunRequest("t", "a"), RunRequest("t", "b").with_agent_id("other"), RunRequest("t", "c")]
    for request in requests:
        await runtime.run(request)
    assert [run.agent for run in reversed(await runtime.runs())] == ["shop", "other", "other"]


@shows("owner")
async def _owner(runtime, shop, field):
    await runtime.run(RunRequest("t", "hello").with_owner("ann"))
    await runtime.run("refund", thread="u", owner="bob")
    waiting = await runtime.run("look refund", thread="t")
    assert shop.contexts[0].owner == "ann"
    assert [info.id for info in await runtime.threads(owner="ann")] == ["t"]
    assert await runtime.pending(owner="ann") == list(waiting.pending)
    with pytest.raises(UsageError, match="another owner"):
        await runtime.run(thread="t", owner="bob", decisions=approve(waiting))
    assert shop.effects == []


@shows("metadata")
async def _metadata(runtime, shop, field):
    await runtime.run(LOOK.with_metadata({"plan": ["gold"]}))
    await runtime.run(LOOK)
    assert [ctx.metadata for ctx in shop.contexts] == [{"plan": ["gold"]}, {}]


@shows("limits")
async def _limits(runtime, shop, field):
    assert (await runtime.run(LOOK.with_limits(Limits(steps=1)))).reason == "step_limit"
    assert (await runtime.run(LOOK)).status == "completed"


@shows("overrides")
async def _overrides(runtime, shop, field):
    await runtime.run(LOOK.with_overrides(Overrides(temperature=0.5)))
    assert shop.requests[0].settings.temperature == 0.5


@shows("frontend_tools")
async def _frontend_tools(runtime, shop, field):
    waiting = await runtime.run(RunRequest("t", "locate").with_frontend_tools([ToolSchema("locate")]))
    assert [item.kind for item in waiting.pending] == ["frontend_tool"]


@shows("on_busy")
async def _on_busy(runtime, shop, field):
    await runtime.run("refund", thread="t")
    assert (await runtime.run(LOOK.with_on_busy("reject"))).reason == "rejected"


@shows("start_at")
async def _start_at(runtime, shop, field):
    later = int(time.time()) + 3600
    result = await runtime.run(LOOK.with_start_at(datetime.fromtimestamp(later, UTC)))
    assert (result.status, result.resume_at, shop.requests) == ("waiting", later, [])


@shows("origin", "run_mode", "adapter")
async def _provenance(runtime, shop, field):
    default, value = {
        "origin": ("user", "a2a"),
        "run_mode": ("foreground", "scheduled"),
        "adapter": ("internal", "ag_ui"),
    }[field]
    strict = Shop(rules=[Rule.ask("pay", when=lambda ctx, arguments: getattr(ctx, field) == value)])
    request = RunRequest(None, "look pay")
    assert (await strict.agent.run(request, store=":memory:")).status == "completed"
    assert (await strict.agent.run(given(request, field, value), store=":memory:")).status == "waiting"
    assert [getattr(ctx, field) for ctx in strict.contexts] == [default, value]


@shows("parent_run_id", "parent_thread_id")
async def _parent(runtime, shop, field):
    parent = await runtime.run("hello", thread="parent")
    await runtime.run(given(LOOK, field, parent.run_id if field == "parent_run_id" else "parent"))
    await runtime.work(until_idle=True)
    assert "re: seen" in (await texts(runtime, "parent"))[2]


@shows("continue_run_id")
async def _continue(runtime, shop, field):
    waiting = await runtime.run("refund")
    assert await runtime.run(RunRequest().with_continue_run_id(waiting.run_id)) == waiting


@shows("run_id_hint", "dispatch_id_hint")
async def _hint(runtime, shop, field):
    results = [await runtime.run(given(LOOK, field, "mine")) for _ in range(2)]
    assert ([result.run_id for result in results], len(shop.contexts)) == (["mine", "mine"], 1)


@shows("dispatch_id", "session_id", "transport_request_id")
async def _trace(runtime, shop, field):
    result = await runtime.run(given(LOOK, field, "x-1"))
    await runtime.run(given(LOOK, field, "x-2"))
    (found,) = await runtime.runs(**{field: "x-1"})
    assert (found.id, getattr(found, field)) == (result.run_id, "x-1")
    assert getattr(shop.contexts[0], field) == "x-1"


@shows("input")
async def _input(runtime, shop, field):
    assert (await runtime.run(RunRequest("t").with_input({"n": 1}))).output == 're: {"n":1}'


@shows("independent")
async def _independent(runtime, shop, field):
    async def look():
        with pytest.raises(UsageError, match="subagents"):
            await runtime.run(LOOK)
        return (await runtime.run(LOOK.with_independent())).output

    assert (await Shop(tools=[look]).agent.run("look", store=":memory:")).output == "re: re: seen"


@shows("_lineage", "_above")
async def _lineage(runtime, shop, field):
    with pytest.raises(UsageError, match="only by a parent"):
        await runtime.run(RunRequest("t", "hi", **{field: Lineage(root="other")}))


@shows("_was_text")
async def _was_text(runtime, shop, field):
    assert is_chat(RunRequest("t", input={}, _was_text=True))
    assert not is_chat(RunRequest("t", input={}))


@shows("_senders")
async def _senders(runtime, shop, field):
    assert RunRequest("t", "hi", owner="ann", _senders=("bob",))._requesters == ("ann", "bob")


@shows("_aside_of")
async def _aside_of(runtime, shop, field):
    with pytest.raises(UsageError, match="Only the runtime marks an aside"):
        await runtime.run(RunRequest("t", "hi", _aside_of="other"))


@shows("_is_follow_up")
async def _is_follow_up(runtime, shop, field):
    for is_follow_up in (True, False):
        state = State(queue=[RequestAccepted("run", RunRequest(_is_follow_up=is_follow_up))])
        assert is_busy(state) != is_follow_up


@shows("_as_sent")
async def _as_sent(runtime, shop, field):
    await runtime.run(RunRequest("t", "hi", _as_sent="<hi/>"))
    assert "<hi/>" in "".join([line async for line in runtime.export()])


@shows("retry_failed")
async def _retry_failed(runtime, shop, field):
    results = iter([Error("Not now."), "done"])
    flow = Workflow("flow")
    flow.reduce(lambda: next(results), {})
    await flow.run("go", thread="t", store=":memory:")
    assert (await flow.run(RunRequest("t").with_retry_failed(), store=":memory:")).output == "done"
    completed = await runtime.run("hi", thread="t")
    assert await runtime.run(thread="t", retry_failed=True) == completed


@shows("run_inbox")
async def _inbox(runtime, shop, field):
    sender, receiver = open_inbox()
    await runtime.run(LOOK.with_run_inbox(receiver))
    await sender.send("ready")
    assert (await runtime.run(thread="t")).output.endswith("ready")


@pytest.mark.parametrize("field", RunRequest.__struct_fields__)
async def test_the_field_does_something(field):
    assert field in EFFECTS, f"Show here what `{field}` does."
    shop = Shop()
    async with Runtime([shop.agent, Shop("other").agent], store=":memory:") as runtime:
        await EFFECTS[field](runtime, shop, field)
        assert await runtime.verify() == []


def test_each_field_but_the_thread_and_the_private_ones_has_a_method_and_there_is_one_alias():
    methods = {name.removeprefix("with_") for name in dir(RunRequest) if name.startswith("with_")}
    public = {name for name in RunRequest.__struct_fields__ if not name.startswith("_")}
    assert methods ^ public == {"thread_id", "trace_dispatch_id"}
    assert LOOK.with_trace_dispatch_id("d") == RunRequest("t", "look", dispatch_id="d")


@pytest.mark.parametrize("field", [name for name in RunRequest.__struct_fields__[1:] if name[0] != "_"])
def test_a_method_changes_one_field_of_a_copy(field):
    request = RunRequest("t", "look")
    changed = given(request, field, "x")
    differing = [n for n in RunRequest.__struct_fields__ if getattr(changed, n) != getattr(request, n)]
    assert (differing, request) == ([field], LOOK)
    with pytest.raises(AttributeError):
        setattr(request, field, "x")


def test_a_request_does_not_share_the_callers_lists_and_dicts():
    messages, metadata, decisions = ["one"], {"tags": ["a"]}, [Approve("p")]
    built = RunRequest("t", messages, metadata=metadata, decisions=decisions)
    chained = RunRequest("t").with_messages(messages).with_metadata(metadata).with_decisions(decisions)
    for container in (messages, metadata["tags"], decisions):
        container.clear()
    assert built == chained == RunRequest("t", "one", metadata={"tags": ["a"]}, decisions=[Approve("p")])


async def test_a_resuming_request_changes_the_terms_that_it_sets_and_keeps_the_rest():
    shop = Shop()
    async with Runtime(shop.agent, store=":memory:") as runtime:
        waiting = await runtime.run("refund look", metadata={"a": 1, "b": 1}, run_mode="scheduled")
        await runtime.run(thread=waiting.thread, metadata={"b": 2})
        await runtime.run(decisions=approve(waiting), session_id="s")
        assert [run.id for run in await runtime.runs(session_id="s")] == [waiting.run_id]
    assert (shop.contexts[0].metadata, shop.contexts[0].run_mode) == ({"a": 1, "b": 2}, "scheduled")


@pytest.fixture
def server(monkeypatch):
    with ModelServer(default="Hello.") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


async def test_overrides_reach_the_provider_for_one_run_only(server):
    agent = Agent("openai-chat:usual", settings=ModelSettings(temperature=1.0, top_p=0.9))
    overrides = Overrides(model="openai-chat:special", temperature=0, max_tokens=7, reasoning_effort="low")
    async with Runtime(agent, store=":memory:") as runtime:
        for chosen in (overrides, Overrides(top_p=0.1), None):
            await runtime.run("hello", thread="t", overrides=chosen)
    bodies = [request.json for request in server.requests]
    assert [(body["model"], body["temperature"], body["top_p"]) for body in bodies] == [
        ("special", 0, 0.9),
        ("usual", 1.0, 0.1),
        ("usual", 1.0, 0.9),
    ]
    assert [body.get("max_tokens", body.get("max_completion_tokens")) for body in bodies] == [7, None, None]
    assert [body.get("reasoning_effort") for body in bodies] == ["low", None, None]


@pytest.mark.parametrize(
    ("fallbacks", "asked"), [(None, ["usual", "spare"]), (["openai-chat:b"], ["usual", "b"]), ([], ["usual"])]
)
async def test_overridden_fallbacks_replace_the_agents(server, fallbacks, asked):
    server.script(error(400))
    agent = Agent("openai-chat:usual", fallback_models=["openai-chat:spare"])
    await agent.run("hello", overrides=Overrides(fallback_models=fallbacks), store=":memory:")
    assert [request.json["model"] for request in server.requests] == asked


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"messages": " "}, "empty"),
        ({"messages": [7]}, "Message 0"),
        ({"messages": ["x" * 40_000] * 401}, "limit is 16,000,000"),
        ({"thread_id": ""}, "thread_id"),
        ({"thread_id": "x" * 201}, "200"),
        ({"run_id_hint": "a\nb"}, "run_id_hint"),
        ({"owner": 7}, "owner"),
        ({"agent_id": "nobody"}, "'nobody'.*'shop'"),
        ({"metadata": {"when": datetime(2030, 1, 1)}}, "when"),
        ({"metadata": {"big": "x" * 64_000}}, "limit is 64,000"),
        ({"limits": {"steps": 1}}, "limits"),
        ({"overrides": Overrides(temperature="hot")}, "temperature"),
        ({"decisions": ["yes"]}, "not a decision"),
        ({"on_busy": "wait"}, "on_busy"),
        ({"origin": "robot"}, "origin"),
        ({"run_mode": "fast"}, "run_mode"),
        ({"start_at": "tomorrow"}, "start_at"),
        ({"start_at": float("nan")}, "start_at"),
        ({"run_inbox": open_inbox()[0]}, "receiver"),
        ({"temperature": 0}, "no option 'temperature'"),
    ],
)
async def test_a_bad_field_is_named_and_nothing_is_stored(fields, complaint):
    async with Runtime(Shop().agent, store=":memory:") as runtime:
        with pytest.raises(UsageError, match=complaint):
            await runtime.run(**{"messages": "hello", **fields})
        assert await runtime.threads() == []


async def test_a_request_with_no_message_needs_a_thread_that_exists():
    async with Runtime(Shop().agent, store=":memory:") as runtime:
        with pytest.raises(UsageError, match="nothing to run"):
            await runtime.run(RunRequest())
        with pytest.raises(NotFound, match="'typo'"):
            await runtime.run(thread="typo")
        first = await runtime.run("hello", thread="t")
        assert await runtime.run(thread="t") == first
