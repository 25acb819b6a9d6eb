import pytest
from msgspec.structs import replace

from stepwell import ProviderTool
from stepwell.models import Citation, Image, Message, ProviderBlock, Reasoning, ToolResult, ToolSchema, Usage
from stepwell.models.gemini.model import MAX_REQUESTS_PER_REPLY
from tests.models.gemini import wire
from tests.models.gemini.wire import call, signed, text, thought
from tests.models.helpers import ask, ask_and_listen, fault_of, request
from tests.support import model_server

HI = Message.user("Hi")
CITED = Citation(url=wire.SOURCE["uri"], title=wire.SOURCE["title"])
PICTURE = {"inlineData": {"mimeType": "image/png", "data": "iVBORw0KGgo="}}


async def sent_back(server, model, message, provider_tools=()):
    after = Message.user(*(ToolResult(each.id, "Done.") for each in message.calls), "And?")
    await model.respond(replace(request(HI, message, after), provider_tools=provider_tools), lambda _: None)
    return server.requests[-1].json["contents"][1]["parts"]


def blocks(reply):
    return [(part.tool, part.text) for part in reply.message.parts if isinstance(part, ProviderBlock)]


@pytest.mark.parametrize("form", [wire.reply, wire.whole])
@pytest.mark.parametrize(
    "parts",
    [
        [thought("Hm."), signed(text("Yes."))],
        [signed(thought("Hm.")), text("Yes.")],
        [signed(text("One."), "a"), signed(text("Two."), "b")],
        [text("Looking."), signed(call("look", {"at": "é"}, id="c1")), call("look", id="c2")],
        [signed(call("look"), "a"), signed(text(""), "b")],
        [text("A chart:"), signed(PICTURE)],
    ],
)
async def test_a_reply_goes_back_as_it_came(server, model, form, parts):
    server.script(form(*parts))
    reply = await ask_and_listen(model)
    assert reply.finish == "complete"
    assert await sent_back(server, model, reply.message) == parts


async def test_pieces_are_joined_and_a_late_signature_belongs_to_the_text(server, model):
    server.script(wire.reply(thought("H"), thought("m."), text("Ye"), text("s."), signed(text(""))))
    reply = await ask_and_listen(model)
    assert await sent_back(server, model, reply.message) == [thought("Hm."), signed(text("Yes."))]


async def test_a_call_keeps_its_digits_and_may_have_no_arguments(server, model):
    parts = b'{"functionCall": {"name": "pay", "args": {"sum":\n 19.90}}}, {"functionCall": {"name": "look"}}'
    server.script(
        model_server.whole(b'{"candidates": [{"content": {"parts": [%s]}, "finishReason": "STOP"}]}' % parts)
    )
    reply = await ask_and_listen(model, stream=False)
    assert [each.arguments for each in reply.message.calls] == ['{"sum": 19.90}', "{}"]


async def test_with_parallel_calls_off_only_the_first_is_kept(server, model):
    server.script(wire.reply(signed(call("first")), call("second")))
    reply = await ask_and_listen(model, parallel_tool_calls=False)
    assert [each.name for each in reply.message.calls] == ["first"]


async def test_usage_counts_thoughts_as_output_and_tool_results_as_input(server, model):
    early = {
        **wire.chunk(text("Hi")),
        "usageMetadata": {"promptTokenCount": 90, "cachedContentTokenCount": 60},
    }
    counts = {"promptTokenCount": 100, "toolUsePromptTokenCount": 20, "candidatesTokenCount": 5}
    server.script(model_server.stream(early, wire.end(counts={**counts, "thoughtsTokenCount": 30})))
    assert (await ask(model)).usage == Usage(120, 35, cached_tokens=60, reasoning_tokens=30)


async def test_the_stream_is_read_past_a_finish_reason(server, model):
    server.script(model_server.stream(wire.end(text("One, ")), wire.end(text("two."), reason="MAX_TOKENS")))
    reply = await ask_and_listen(model)
    assert (reply.message.text, reply.finish) == ("One, two.", "truncated")


async def test_a_reply_in_pieces_is_asked_for_with_its_token(server, model):
    server.script(wire.reply(text("One, "), reason="CONTINUATION", continuationToken="bW9yZQ=="))
    reply = await ask_and_listen(model)
    assert (reply.message.text, reply.finish, reply.usage) == ("One, Hello.", "complete", Usage(20, 10))
    first, second = (each.json for each in server.requests)
    assert second == {**first, "continuationToken": "bW9yZQ=="}


async def test_a_reply_that_never_ends_is_cut(server, model):
    server.default = wire.reply(text("."), reason="CONTINUATION", continuationToken="bW9yZQ==")
    reply = await ask(model)
    assert (reply.message.text, reply.finish) == ("." * MAX_REQUESTS_PER_REPLY, "truncated")


@pytest.mark.parametrize("reason", ["SAFETY", "RECITATION", "PROHIBITED_CONTENT", "MODEL_ARMOR"])
async def test_a_filtered_answer_is_a_refusal_with_its_reason(server, model, caplog, reason):
    server.script(wire.reply(reason=reason, finishMessage="Try other words."))
    reply = await ask_and_listen(model)
    assert (reply.finish, reply.message.text) == ("refused", "Try other words.")
    assert reason in caplog.text


async def test_a_blocked_prompt_is_a_refusal(server, model):
    server.script(model_server.stream({"promptFeedback": {"blockReason": "JAILBREAK"}}))
    reply = await ask_and_listen(model)
    assert (reply.finish, reply.message.text) == ("refused", "The prompt was blocked (JAILBREAK).")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (wire.reply(reason="MALFORMED_FUNCTION_CALL", finishMessage="private"), "MALFORMED_FUNCTION_CALL"),
        (wire.reply(call("look"), reason="UNEXPECTED_TOOL_CALL"), "UNEXPECTED_TOOL_CALL"),
        (model_server.stream(wire.chunk(text("Half"))), "stopped before its end"),
        (model_server.stream(b'data: {"candidates": \n\n'), "not JSON"),
        (model_server.whole({"candidates": "private"}), "not in Gemini's format"),
        (model_server.stream(wire.chunk(text("Ha")), {"error": {"code": 503, "message": "Busy."}}), "Busy."),
    ],
)
async def test_an_unusable_reply_may_be_retried(server, model, answer, words):
    server.script(answer)
    fault = await fault_of(model, tools=(ToolSchema("look"),))
    assert fault.kind == "transient"
    assert words in fault.message
    assert "private" not in fault.message


async def test_a_call_of_an_unknown_tool_is_passed_on_so_that_the_model_is_told(server, model):
    server.script(wire.reply(call("invented"), reason="UNEXPECTED_TOOL_CALL"))
    assert (await ask(model, tools=(ToolSchema("look"),))).message.calls[0].name == "invented"


async def test_a_search_is_two_blocks_and_a_citation(server, model):
    parts = [*wire.search("hours"), signed(text("At nine."))]
    server.script(wire.reply(*parts, **wire.grounded("At nine")))
    reply = await ask_and_listen(model)
    assert reply.message.citations == [CITED]
    assert blocks(reply) == [
        ("web_search", 'Called with {"queries":["hours"]}'),
        ("web_search", f"Searched for: hours\nFound: {CITED.title} | {CITED.url}"),
    ]
    assert await sent_back(server, model, reply.message, (ProviderTool("web_search"),)) == parts
    without_the_tool = await sent_back(server, model, reply.message)
    assert CITED.url in without_the_tool[1]["text"]


async def test_a_search_that_is_only_in_the_metadata_is_shown_but_not_sent_back(server, model):
    metadata = wire.grounded("At nine")
    metadata["groundingMetadata"]["searchEntryPoint"] = {"renderedContent": "<a></a>"}
    server.script(wire.reply(thought("Hm."), signed(text("At nine.")), **metadata))
    reply = await ask(model)
    assert reply.message.parts[1].opaque == {"search_suggestions": "<a></a>"}
    back = await sent_back(server, model, reply.message, (ProviderTool("web_search"),))
    assert back == [thought("Hm."), signed(text("At nine."))]


async def test_fetched_pages_and_found_files_are_told_apart(server, model):
    fetched = {
        "urlMetadata": [{"retrievedUrl": CITED.url, "urlRetrievalStatus": "URL_RETRIEVAL_STATUS_SUCCESS"}]
    }
    passage = {"retrievedContext": {"title": "lease.pdf", "text": "The rent is 900."}}
    first = wire.chunk(
        text("900."), urlContextMetadata=fetched, groundingMetadata={"groundingChunks": [passage]}
    )
    rest = {
        "groundingChunks": [{"web": wire.SOURCE}],
        "groundingSupports": [{"groundingChunkIndices": [0, 7]}],
    }
    recited = {"citationSources": [{"uri": "https://law.example"}, {"startIndex": 1}]}
    server.script(model_server.stream(first, wire.end(groundingMetadata=rest, citationMetadata=recited)))
    reply = await ask(model)
    assert blocks(reply) == [
        ("web_fetch", f"Fetched {CITED.url}: success\nFound: {CITED.title} | {CITED.url}"),
        ("file_search", "Found: lease.pdf | The rent is 900."),
    ]
    from_file = Citation(title="lease.pdf", quote="The rent is 900.")
    assert reply.message.citations == [from_file, Citation(url="https://law.example")]


async def test_code_and_its_output_are_blocks_and_a_chart_is_an_image(server, model):
    parts = [
        signed({"executableCode": {"language": "PYTHON", "code": "print(4)"}}),
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "4\n"}},
        PICTURE,
    ]
    server.script(wire.reply(*parts))
    reply = await ask(model)
    assert blocks(reply) == [("code_execution", "Ran this code:\nprint(4)"), ("code_execution", "Output:\n4")]
    assert reply.message.parts[-1] == Image("data:image/png;base64,iVBORw0KGgo=")
    assert await sent_back(server, model, reply.message, (ProviderTool("code_execution"),)) == parts


async def test_code_with_no_output_goes_back_as_text(server, model):
    server.script(wire.reply({"executableCode": {"language": "PYTHON", "code": "print(4)"}}, text("Four.")))
    back = await sent_back(server, model, (await ask(model)).message, (ProviderTool("file_search"),))
    assert "print(4)" in back[0]["text"]


async def test_another_model_gets_no_signature_thought_or_block(server, model, named):
    server.script(wire.reply(thought("Hm."), *wire.search("hours"), signed(call("look", id="theirs"))))
    message = (await ask(model)).message
    assert isinstance(message.parts[0], Reasoning)
    back = await sent_back(server, named("gemini-4-neon"), message, (ProviderTool("web_search"),))
    assert [sorted(part) for part in back] == [["text"], ["text"], ["functionCall", "thoughtSignature"]]
    assert back[-1]["thoughtSignature"] == "skip_thought_signature_validator"
