from base64 import b64encode

import pytest

from stepwell.models import Citation, File, Message, ProviderBlock, Text, Usage
from tests.models.bedrock import wire
from tests.models.helpers import ask, ask_and_listen, fault_of
from tests.support import model_server


async def test_a_stream_and_a_whole_reply_are_read_alike(server, model):
    calls = [wire.call(2, "add", '{"a":', "1}"), wire.call(3, "ping")]
    uses = [
        {"toolUse": {"toolUseId": "tooluse_2", "name": "add", "input": {"a": 1}}},
        {"toolUse": {"toolUseId": "tooluse_3", "name": "ping", "input": {}}},
    ]
    server.script(
        wire.reply(wire.thinking(0), wire.text(1, "On ", "it."), *calls, reason="tool_use"),
        wire.whole(wire.SIGNED, {"text": "On it."}, *uses, reason="tool_use"),
    )
    streamed, whole = await ask_and_listen(model), await ask_and_listen(model, stream=False)
    assert streamed == whole
    assert [(call.name, call.arguments) for call in whole.message.calls] == [
        ("add", '{"a":1}'),
        ("ping", "{}"),
    ]
    assert [each.path.rpartition("/")[2] for each in server.requests] == ["converse-stream", "converse"]


async def test_frames_may_be_split_anywhere(server, model):
    frames = wire.text(0, "Grüß ", "dich.") + wire.end()
    server.script(wire.stream(*(frames[start : start + 7] for start in range(0, len(frames), 7))))
    assert (await ask(model)).message.text == "Grüß dich."


async def test_a_whole_reply_keeps_the_digits_of_a_number(server, model):
    use = b'{"toolUse": {"toolUseId": "t", "name": "pay", "input": {"euros": 0.10000000000000000010}}}'
    server.script(model_server.whole(b'{"output": {"message": {"content": [%s]}}, "stopReason": "x"}' % use))
    assert (await ask(model)).message.calls[0].arguments == '{"euros":0.10000000000000000010}'


async def test_input_tokens_include_those_of_the_cache(server, model):
    counts = {"inputTokens": 3, "outputTokens": 7, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 20}
    server.script(wire.reply(wire.text(0, "Hi."), **counts), wire.reply(wire.text(0, "No."), inputTokens=0))
    assert (await ask(model)).usage == Usage(123, 7, 100, 20)
    assert (await ask(model)).usage is None


async def test_pieces_of_redacted_reasoning_are_joined_as_bytes(server, model):
    pieces = ({"reasoningContent": {"redactedContent": b64encode(x).decode()}} for x in (b"a", b"bc"))
    server.script(wire.reply(wire.block(0, *pieces), wire.text(1, "Hi.")))
    await ask(model, Message.user("Hi"), (await ask(model)).message, Message.user("And?"))
    assert server.requests[1].json["messages"][1]["content"][0] == {
        "reasoningContent": {"redactedContent": b64encode(b"abc").decode()}
    }


async def test_a_citation_names_the_file_and_stays_with_its_text(server, model):
    cited = {"citationsContent": {"content": [{"text": "900"}], "citations": [wire.CITATION]}}
    server.script(
        wire.reply(wire.text(0, "It is "), wire.text(1, "900", citations=[wire.CITATION])),
        wire.whole({"text": "It is "}, cited),
    )
    source = Citation(title="lease.pdf", quote="The rent is 900.")
    for _ in range(2):
        reply = await ask_and_listen(model, Message.user(File(b"%PDF-", name="lease.pdf")))
        assert reply.message.parts == (Text("It is "), Text("900", citations=(source,)))


async def test_a_search_by_nova_is_no_call_and_its_sources_follow_the_text(server, named):
    result = wire.block(1, {"toolResult": [{"text": "x"}]}, start={"toolResult": {"toolUseId": "tooluse_0"}})
    web = {"location": {"web": {"url": "https://museum.example/", "domain": "museum.example"}}}
    search = wire.call(0, "nova_grounding", '{"query": "hours"}', type="server_tool_use")
    server.script(wire.reply(search, result, wire.text(2, "Nine."), wire.text(3, citations=[web, web])))
    block, text = (await ask_and_listen(named("us.amazon.nova-2-lite-v1:0"))).message.parts
    assert isinstance(block, ProviderBlock) and block.tool == "web_search" and "hours" in block.text
    assert text == Text("Nine.", citations=(Citation(url="https://museum.example/", title="museum.example"),))


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("stop_sequence", "complete"),
        ("max_tokens", "truncated"),
        ("model_context_window_exceeded", "truncated"),
        ("guardrail_intervened", "refused"),
        ("content_filtered", "refused"),
    ],
)
async def test_stop_reasons(server, model, reason, finish):
    server.script(wire.reply(wire.text(0, "So"), reason=reason))
    reply = await ask(model)
    assert (reply.finish, reply.message.text) == (finish, "So")


async def test_a_call_that_was_cut_off_is_truncated_whatever_the_reason(server, model):
    server.script(wire.reply(wire.call(0, "write", '{"text": "Once up'), reason="tool_use"))
    assert (await ask(model)).finish == "truncated"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (wire.reply(wire.thinking(0), reason="model_context_window_exceeded"), "overflow"),
        (wire.reply(reason="malformed_tool_use"), "transient"),
        (wire.stream(wire.text(0, "So"), wire.end()[:20]), "transient"),
        (wire.stream(wire.text(0, "So").replace(b"So", b"No"), wire.end()), "transient"),
        (wire.stream(wire.text(0, "So"), model_server.DISCONNECT), "transient"),
        (wire.reply(wire.block(0, {"toolUse": {"input": "{}"}})), "transient"),
        (model_server.whole({"choices": []}), "transient"),
        (model_server.whole({"Output": {"__type": "UnknownOperationException"}}), "fatal"),
        (model_server.whole(b"<html>Sign in</html>"), "fatal"),
    ],
)
async def test_a_reply_that_cannot_be_used(server, model, reply, kind):
    server.script(reply)
    assert (await fault_of(model)).kind == kind


async def test_an_event_has_a_limit(server, model, monkeypatch):
    monkeypatch.setattr("stepwell.models.wire.transport.MAX_EVENT_BYTES", 1000)
    server.script(wire.reply(wire.text(0, *"x" * 50)), wire.stream(wire.text(0, "x" * 2000)[:1500]))
    assert (await ask(model)).message.text == "x" * 50
    assert "more than 1,000 bytes" in (await fault_of(model)).message
