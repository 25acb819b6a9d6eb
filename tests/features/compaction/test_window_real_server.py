"""Overflow and recovery against llama.cpp, whose window is smaller than the agent says."""

import pytest
from msgspec.structs import replace

from stepwell import Agent, Message, Runtime
from stepwell.events import ModelFailed
from stepwell.kernel.format.model import ModelSettings
from stepwell.kernel.records import Compacted
from stepwell.models import ChatCompletionsModel
from stepwell.models.local.server import Server, server_command
from stepwell.models.local.weights import DEFAULT_REPOSITORY, find_weights
from tests.support.runs import records
from tests.support.windows import prose

pytest.importorskip("xllamacpp", reason="needs the local extra")


@pytest.fixture
def small_server(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "1024")
    server = Server(server_command(), find_weights(DEFAULT_REPOSITORY))
    yield server.endpoint
    server.stop()


class Brief(ChatCompletionsModel):
    """Stops a summary early, since each token takes a while."""

    async def respond(self, request, on_delta):
        return await super().respond(
            replace(request, settings=ModelSettings(temperature=0, max_tokens=12)), on_delta
        )


@pytest.mark.xdist_group("real_model")
@pytest.mark.timeout(1200)  # The first run downloads the model.
async def test_an_overflow_teaches_the_window_and_the_run_goes_on(small_server):
    model = Brief("smollm2", base_url=small_server.url, api_key=small_server.api_key)
    history = [make(prose(60, n)) for n in range(12) for make in (Message.user, Message.assistant)]
    history += [Message.user("Are you there?"), Message.assistant("Yes.")]
    async with Runtime(Agent(model, context_window=100_000)) as runtime:
        await runtime.add_messages("t", history)
        result = await runtime.run("Answer in one word. What is the capital of France?", thread="t")
        faults = [record.fault for record in await records(runtime, "t", ModelFailed)]
        compactions = await records(runtime, "t", Compacted)
    assert [(fault.kind, fault.context_window) for fault in faults] == [("overflow", 1024)]
    assert [record.stage for record in compactions] == ["summarise"]
    assert "Paris" in result.output
