import asyncio
import base64
import json

import pytest
from acp import RequestError
from acp import schema as s
from pydantic import BaseModel

from stepwell import Agent, Context, Limits, Message, StreamRule, Workflow, tool
from stepwell.acp import stdio
from stepwell.kernel.format.messages import Reasoning, attachments
from stepwell.kernel.format.model import Delta, ModelFault, ModelReply
from stepwell.models.protocol import ModelError
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.acp.editor import editing, served, texts
from tests.support.spending import Priced


class SlowModel:
    """It thinks, and then speaks, and after each waits to be let on."""

    name = "slow"

    def __init__(self):
        self.permits = asyncio.Semaphore(0)

    async def respond(self, request, on_delta):
        for piece in (Delta("Let me see.", "reasoning"), "Half"):
            on_delta(piece)
            await self.permits.acquire()
        return ModelReply(Message.assistant(Reasoning("Let me see."), "Half and half."))


def thoughts(editor):
    return "".join(x.text for x in editor.chunks("agent_thought"))


@tool(effect="read")
def look(word: str = "") -> str:
    return "```\n[a link](https://example.com)"


@pytest.mark.each_store
async def test_reasoning_and_text_come_as_they_are_written_and_only_once(tmp_path):
    model = SlowModel()
    async with editing(Agent(model), tmp_path) as editor:
        turn = editor.send("Hello.")
        await editor.until(lambda: thoughts(editor))
        model.permits.release()
        await editor.until(lambda: editor.said == "Half")
        model.permits.release()
        assert (await turn, thoughts(editor), editor.said) == ("end_turn", "Let me see.", "Half and half.")
        assert editor.chunks("user_message") == []


async def test_a_stream_rule_masks_live_reasoning(tmp_path):
    model = ScriptedModel([ModelReply(Message.assistant(Reasoning("The pin is 4711 today."), "Done."))])
    agent = Agent(model, stream_rules=[StreamRule("4711", "mask")])
    async with editing(agent, tmp_path) as editor:
        await editor.ask("Hello.")
        assert thoughts(editor).endswith("today.") and "4711" not in thoughts(editor)


async def test_a_cancel_stops_the_model_and_the_session_goes_on(tmp_path):
    model = SlowModel()
    async with editing(Agent(model), tmp_path) as editor:
        turn = editor.send("Hello.")
        await editor.until(lambda: thoughts(editor))
        await editor.connection.cancel(editor.session)
        assert await turn == "cancelled"
        model.permits = asyncio.Semaphore(2)
        assert await editor.ask("Again.") == "Half and half."


async def test_a_cancel_right_behind_its_prompt_is_not_missed(tmp_path):
    async with editing(Agent(SlowModel()), tmp_path) as editor:
        turn = editor.send("Hello.")
        await asyncio.sleep(0)
        await editor.connection.cancel(editor.session)
        assert await turn == "cancelled"
        assert {run.status for run in await editor.runtime.runs()} <= {"cancelled"}


async def test_cancelling_the_request_cancels_its_run(tmp_path):
    async with editing(Agent(SlowModel()), tmp_path) as editor:
        turn = editor.send("Hello.")
        await editor.until(lambda: thoughts(editor))
        turn.cancel()
        await editor.until(lambda: "The run was cancelled." in editor.said)
        assert [run.status for run in await editor.runtime.runs()] == ["cancelled"]


async def test_a_call_is_a_card_whose_result_stays_text(tmp_path):
    @tool
    async def send(ctx: Context) -> str:
        ctx.progress("Half way.")
        await editor.until(lambda: editor.cards[1:] and "content" in editor.cards[1])
        return texts(editor.cards[1])

    replies = [call("look", word="tea"), call("send"), call("missing"), "Done."]
    async with editing(Agent(ScriptedModel(replies), tools=[look, send]), tmp_path) as editor:
        await editor.ask("Hello.")
        looked, sent, missing = editor.cards
        assert looked["statuses"] == ["pending", "in_progress", "completed"]
        assert (looked["kind"], looked["rawInput"]) == ("read", {"word": "tea"})
        assert texts(looked) == "````\n```\n[a link](https://example.com)\n````"
        assert sent["kind"] == "other" and "Half way." in texts(sent)
        assert missing["status"] == "failed"


async def test_a_limit_is_a_stop_reason_and_a_failure_is_an_error(tmp_path):
    agent = Agent(ScriptedModel([call("look")]), tools=[look], limits=Limits(steps=1))
    async with editing(agent, tmp_path) as editor:
        assert await editor.send("Hello.") == "max_turn_requests"
        with pytest.raises(RequestError, match="asked for one more") as raised:
            await editor.send("Again.")
        assert raised.value.data == {"reason": "model_error"}


async def test_a_budget_that_is_used_up_is_an_error_with_a_remedy(tmp_path):
    async with editing(Agent(Priced()), tmp_path) as editor:
        await editor.runtime.set_budget("acp", Limits(cost=1))
        await editor.send("Hello.")
        with pytest.raises(RequestError, match="used up their budget") as raised:
            await editor.send("Again.")
        assert raised.value.data == {"reason": "budget_limit"} and "stepwell budgets set" in editor.said


async def test_the_text_of_a_failed_attempt_is_marked_as_discarded(tmp_path):
    class Flaky:
        name, has_failed = "flaky", False

        async def respond(self, request, on_delta):
            if self.has_failed:
                return ModelReply(Message.assistant("Whole."))
            self.has_failed = True
            on_delta("Half")
            await editor.until(lambda: editor.said)
            raise ModelError(ModelFault("stale", "The line dropped."))

    async with editing(Agent(Flaky()), tmp_path) as editor:
        first, *_, remark, last = (await editor.ask("Hello.")).split("\n\n")
        assert (first, last) == ("Half", "Whole.") and "discarded" in remark


async def test_a_wait_for_a_signal_ends_the_turn_and_continue_looks_again(tmp_path):
    flow = Workflow("patient")
    flow.event("go")
    async with editing(flow, tmp_path) as editor:
        assert "waits for a signal" in await editor.ask("Begin.")
        await editor.runtime.signal(editor.session, "go", "Gone.")
        assert (await editor.ask("/continue")).endswith("Gone.")


async def test_a_typed_answer_is_shown_as_json(tmp_path):
    class Total(BaseModel):
        euros: int

    async with editing(
        Agent(ScriptedModel([call("final_answer", euros=3)]), output_type=Total), tmp_path
    ) as editor:
        assert await editor.ask("Hello.") == '```json\n{\n  "euros": 3\n}\n```'
        assert editor.cards == []


async def test_a_workflow_takes_the_prompt_as_its_input(tmp_path):
    def shout(text: str) -> str:
        return text.upper()

    flow = Workflow("loud")
    flow.tool(shout, {"text": flow.input})
    async with editing(flow, tmp_path) as editor:
        assert await editor.ask("tea") == "TEA"
        assert editor.statuses == ["completed"] * 2


async def test_attachments_reach_the_model_and_a_link_is_not_opened(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("Not for the model.")
    seen, picture = [], base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
    agent = Agent(FunctionModel(lambda request: seen.extend(request.messages) or "Seen."))
    notes = s.TextResourceContents(uri="file:///notes.txt", text="Buy tea.")
    async with editing(agent, tmp_path) as editor:
        await editor.ask(
            s.ResourceContentBlock(uri=secret.as_uri(), name="secret.txt"),
            s.EmbeddedResourceContentBlock(resource=notes),
            s.ImageContentBlock(data=picture, mime_type="image/png"),
        )
        (exchange,) = await editor.runtime.queries.exchanges(editor.session)
        assert [x.name for x in attachments(exchange.request.turns)] == ["notes.txt", "image.png"]
        assert secret.as_uri() in seen[0].text and "Not for the model." not in repr(seen)
        await editor.begin(editor.session)
        assert editor.chunks("user_message")[-1].data == picture


async def test_bad_prompts_are_refused_and_store_nothing(tmp_path):
    async with editing(Agent(ScriptedModel([])), tmp_path) as editor:
        for blocks in ([" "], ["/continue now"], [s.ImageContentBlock(data="?", mime_type="image/png")]):
            with pytest.raises(RequestError) as raised:
                await editor.send(*blocks)
            assert raised.value.code == -32602
        with pytest.raises(RequestError, match="absolute"):
            await editor.connection.new_session("project")
        with pytest.raises(RequestError, match="not open"):
            await editor.connection.prompt("other", [])
        assert list(await editor.runtime.threads()) == []


async def test_a_bad_line_gets_an_error_and_the_next_is_served(tmp_path, monkeypatch):
    monkeypatch.setattr(stdio, "MAX_LINE_BYTES", 200)
    hello = {"jsonrpc": "2.0", "id": 7, "method": "initialize", "params": {"protocolVersion": 99}}
    async with served(Agent(ScriptedModel([])), tmp_path / "store.db") as (_, reader, writer):
        lines = [
            b"{\xff",
            b"[]",
            json.dumps({**hello, "more": "x" * 200}).encode(),
            json.dumps(hello).encode(),
        ]
        writer.write(b"\n\n".join(lines) + b"\n")
        *errors, last = [json.loads(await reader.readline()) for _ in lines]
    assert [(x["id"], x["error"]["code"]) for x in errors] == [(None, -32700), (None, -32600), (7, -32600)]
    assert last["result"]["protocolVersion"] == 1


async def test_the_person_is_told_that_the_editors_mcp_servers_are_not_used(tmp_path):
    server = s.McpServerStdio(name="notes", command=str(tmp_path / "notes"), args=[], env=[])
    async with editing(Agent(ScriptedModel(["One.", "Two."])), tmp_path, mcp_servers=[server]) as editor:
        assert "not given to the agent:\n\n- `notes`" in await editor.ask("Hello.")
        assert await editor.ask("Again.") == "Two."
