"""Ollama drops input that does not fit without an error, so Stepwell has to find that out by itself."""

import pytest

from stepwell import Agent, tool
from stepwell.models import ChatCompletionsModel, Message
from stepwell.models.openai.presets import preset_at
from tests.models.helpers import ask, fault_of
from tests.support.model_server import DONE, calls, chunk, stream, usage

WINDOW = 4096
LOADED = {
    "models": [{"name": "other:8b", "context_length": 99}, {"name": "small:latest", "context_length": WINDOW}]
}
TOO_LONG = Message.user("word " * 8000)


@pytest.fixture
def ollama(server):
    return ChatCompletionsModel("small", provider="ollama", base_url=server.url)


async def test_a_request_that_does_not_fit_is_not_sent(server, ollama):
    server.pages["/api/ps"] = LOADED
    fault = await fault_of(ollama, TOO_LONG)
    assert (fault.kind, fault.context_window, server.requests) == ("overflow", WINDOW, [])
    assert ollama.context_window == WINDOW
    server.pages["/api/ps"] = {"models": [{"name": "small:latest", "context_length": 32768}]}
    assert (await ask(ollama, TOO_LONG)).message.text == "Hello."


async def test_the_reply_that_loaded_the_model_is_dropped_if_its_request_did_not_fit(server, ollama):
    def load(_):
        server.pages["/api/ps"] = LOADED
        return "Hello."

    server.pages["/api/ps"] = {"models": []}
    server.script(load)
    assert (await fault_of(ollama, TOO_LONG)).context_window == WINDOW


async def test_with_no_listing_a_count_that_is_far_too_low_is_an_overflow(server, ollama):
    server.script(stream(chunk("stop", content="Hi"), usage(8000), DONE))
    await ask(ollama, TOO_LONG)
    fault = await fault_of(ollama, TOO_LONG)
    assert (fault.kind, fault.context_window) == ("overflow", None)


async def test_a_long_run_is_compacted_and_never_sends_too_much(server, ollama):
    steps, sizes = iter(range(12)), []

    @tool(effect="read")
    def read(page: int) -> str:
        return "word " * 400

    def reply(sent):
        sizes.append(len(sent.body) // 4)
        page = next(steps, None) if "tools" in sent.json else None
        first = (
            [chunk("stop", content="Done.")] if page is None else calls(("read", {"page": page})).steps[:-2]
        )
        return stream(*first, usage(sizes[-1]), DONE)

    server.pages["/api/ps"], server.default = LOADED, reply
    result = await Agent(ollama, tools=[read]).run("Read it all.", store=":memory:")
    assert result.output == "Done."
    assert WINDOW // 2 < max(sizes) <= WINDOW


def test_ollama_is_recognised_by_its_port():
    assert (preset_at("http://box:11434/v1"), preset_at("http://box:8080/v1")) == ("ollama", None)
