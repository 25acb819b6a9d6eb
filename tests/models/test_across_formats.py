"""One thread goes twice round the five formats, so that each is sent what it and every other has written."""

import json
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from stepwell import Agent, File, Message, ProviderTool, Runtime, tool
from stepwell.models import (
    AnthropicModel,
    BedrockModel,
    ChatCompletionsModel,
    GeminiModel,
    ProviderBlock,
    ResponsesModel,
    ToolSchema,
)
from tests.models.anthropic import wire as anthropic
from tests.models.bedrock import wire as bedrock
from tests.models.gemini import wire as gemini
from tests.support import model_server as openai
from tests.support.documents import pdf
from tests.support.model_server import API_KEY, ModelServer
from tests.support.sdk_types.anthropic import check as check_anthropic
from tests.support.sdk_types.bedrock import check as check_bedrock
from tests.support.sdk_types.gemini import check as check_gemini
from tests.support.sdk_types.openai import check_chat, check_responses

LEASE = File(pdf("The rent is 900."), name="lease.pdf")
PAGE = {"url": "https://museum.example/hours", "title": "Hours"}
DIALECT = "https://json-schema.org/draft/2020-12/schema"
LOCATE = ToolSchema("locate", "Finds a flat.", {"$schema": DIALECT, "type": "object", "properties": {}})


@tool(effect="read")
def rent() -> str:
    """Look up the rent."""
    return "900 euros."


class Script(NamedTuple):
    """One run's replies. The first reasons, searches and calls `rent`, and the second cites a source."""

    replies: list
    private: list[str]
    """What must go back to this provider, and to no other."""


def secret(label, what):
    return b64encode(f"{label} {what}".encode()).decode()


def chat_script(label):
    """OpenAI has no reasoning and no tools of its own in this format, so only its call's id is private."""
    call = {"index": 0, "id": f"call_{label}", "function": {"name": "rent", "arguments": "{}"}}
    cited = [{"type": "url_citation", "url_citation": PAGE}]
    first = openai.stream(openai.chunk("tool_calls", tool_calls=[call]), openai.DONE)
    second = openai.stream(openai.chunk("stop", content=f"{label} says 900.", annotations=cited), openai.DONE)
    return Script([first, second], [call["id"]])


def responses_script(label):
    thought = {
        "type": "reasoning",
        "id": f"rs_{label}",
        "summary": [],
        "encrypted_content": secret(label, "thought"),
    }
    action = {"type": "search", "query": f"{label} rents"}
    search = {"type": "web_search_call", "id": f"ws_{label}", "status": "completed", "action": action}
    call = openai.call_item("rent", id=f"fc_{label}", call_id=f"call_{label}")
    cited = [{"type": "url_citation", **PAGE, "start_index": 0, "end_index": 4}]
    content = [{"type": "output_text", "text": f"{label} says 900.", "annotations": cited}]
    answer = {"type": "message", "id": f"msg_{label}", "role": "assistant", "content": content}
    replies = [openai.response_stream(thought, search, call), openai.response_stream(answer)]
    return Script(replies, [thought["encrypted_content"], search["id"], call["id"], call["call_id"]])


def anthropic_script(label):
    signature, content, index = (secret(label, what) for what in ("thought", "page", "index"))
    search = anthropic.server_call("web_search", f"srvtoolu_{label}", query=f"{label} rents")
    page = {"type": "web_search_result", "encrypted_content": content, **PAGE}
    found = anthropic.server_result("web_search", [page], search["id"])
    thought = {**anthropic.SIGNED, "signature": signature}
    cited = [{**anthropic.WEB_CITATION, "encrypted_index": index}, anthropic.document_citation(LEASE.name)]
    first = anthropic.streamed(thought, search, found, anthropic.use("rent"), reason="tool_use")
    second = anthropic.streamed(anthropic.said(f"{label} says 900.", *cited))
    return Script([first, second], [signature, search["id"], content, index])


def gemini_script(label):
    parts = [gemini.thought("Hm."), *gemini.search(f"{label} rents"), gemini.call("rent")]
    words = [f"{label} part {number}" for number in range(len(parts))]
    answer = f"{label} says 900."
    first = gemini.reply(*map(gemini.signed, parts, words))
    second = gemini.reply(gemini.text(answer), **gemini.grounded(answer))
    return Script([first, second], list(map(gemini.signature, words)))


def bedrock_script(label):
    signature = secret(label, "thought")
    thought = bedrock.block(
        0, {"reasoningContent": {"text": "Hm."}}, {"reasoningContent": {"signature": signature}}
    )
    first = bedrock.reply(thought, bedrock.call(1, "rent", "{}"), reason="tool_use")
    second = bedrock.reply(bedrock.text(0, f"{label} says 900.", citations=[bedrock.CITATION]))
    return Script([first, second], [signature])


class Format(NamedTuple):
    model: Callable
    script: Callable[[str], Script]
    check: Callable
    pdf: dict
    """The fields that hold the PDF itself in a request."""
    searches: bool = True


FORMATS = {
    "chat": Format(
        partial(ChatCompletionsModel, "gpt-4.1", provider="openai"),
        chat_script,
        check_chat,
        {"type": "file", "file": {"filename": LEASE.name, "file_data": LEASE.data_url}},
        searches=False,
    ),
    "responses": Format(
        partial(ResponsesModel, "gpt-5.5", provider="openai"),
        responses_script,
        check_responses,
        {"type": "input_file", "file_data": LEASE.data_url},
    ),
    "anthropic": Format(
        partial(AnthropicModel, "claude-sonnet-4-6"),
        anthropic_script,
        check_anthropic,
        {
            "type": "document",
            "source": {"type": "base64", "media_type": LEASE.media_type, "data": LEASE.base64},
        },
    ),
    "gemini": Format(
        partial(GeminiModel, "gemini-3.5-flash"),
        gemini_script,
        check_gemini,
        {"inlineData": {"mimeType": LEASE.media_type, "data": LEASE.base64}},
    ),
    "bedrock": Format(
        partial(BedrockModel, "us.anthropic.claude-sonnet-4-6"),
        bedrock_script,
        check_bedrock,
        {"format": "pdf", "source": {"bytes": LEASE.base64}},
        searches=False,
    ),
}


def count_of(fields, value):
    """Counts the objects, at any depth, that have these fields."""
    if isinstance(value, list):
        return sum(count_of(fields, item) for item in value)
    if isinstance(value, dict):
        return (fields.items() <= value.items()) + count_of(fields, list(value.values()))
    return 0


async def test_a_thread_with_a_pdf_citations_and_signed_reasoning_is_valid_in_every_format(path, caplog):
    private_by_format = {name: [] for name in FORMATS}
    readable = []
    question = Message.user("What is the rent?", LEASE)
    with ExitStack() as stack:
        servers = {name: stack.enter_context(ModelServer()) for name in FORMATS}
        for turn, (name, form) in enumerate([*FORMATS.items()] * 2):
            label, server = f"{name}{turn}", servers[name]
            script = form.script(label)
            server.script(*script.replies)
            # The model and the runtime are new, so all that is known of the thread comes from the store.
            model = form.model(base_url=server.url, api_key=API_KEY)
            agent = Agent(model, tools=[rent, *([ProviderTool("web_search")] if form.searches else [])])
            async with Runtime(agent, store=path) as runtime:
                result = await runtime.run(question, thread="t", frontend_tools=[LOCATE])
            assert result.output == f"{label} says 900." and result.citations
            question = "Are you sure?"

            for request in server.requests[-2:]:
                form.check(request.json)
                sent = json.dumps(request.json)
                assert count_of(form.pdf, request.json) == 1, f"{label} lacks the PDF"
                assert LOCATE.name in sent and DIALECT not in sent
                assert [words for words in readable if words not in sent] == [], label
                for writer, private in private_by_format.items():
                    assert [x for x in private if x in sent] == (private if writer == name else []), label
            private_by_format[name] += script.private
            readable += [result.output, *([f"{label} rents"] if form.searches else [])]

    assert [len(server.requests) for server in servers.values()] == [4] * len(FORMATS)
    assert not caplog.records, "something was refused or left out"
    async with Runtime(store=path) as runtime:
        parts = [part for turn in (await runtime.snapshot("t")).messages for part in turn.parts]
        assert await runtime.verify() == []
    assert len({part.origin for part in parts if isinstance(part, ProviderBlock)}) == 3
