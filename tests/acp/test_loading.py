import asyncio

import pytest
from acp import RequestError

from stepwell import Agent, tool
from stepwell.acp import serving
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.acp.editor import editing


def echo(name="echo"):
    return Agent(FunctionModel(lambda request: f"<{request.messages[-1].text}>"), name=name)


def conversation(editor):
    return [x.content.text for x in editor.updates if x.session_update.endswith("message_chunk")]


@pytest.mark.each_store
async def test_a_session_is_replayed_in_order_and_goes_on(tmp_path):
    async with editing(echo(), tmp_path) as editor:
        await editor.ask("One")
        await editor.ask("Two")
    async with editing(echo(), tmp_path, editor.session) as editor:
        assert conversation(editor) == ["One", "<One>", "Two", "<Two>"]
        assert await editor.ask("Three") == "<Three>"
        (offer,) = (x for x in editor.updates if x.session_update == "available_commands_update")
        assert [x.name for x in offer.available_commands] == ["continue", "decline"]


async def test_what_a_rewind_dropped_is_not_replayed_and_a_fork_has_its_past(tmp_path):
    async with editing(echo(), tmp_path) as editor:
        await editor.ask("One")
        await editor.ask("Two")
        await editor.runtime.rewind(editor.session, (await editor.runtime.runs())[0].id)
        for session in (editor.session, await editor.runtime.fork(editor.session)):
            await editor.begin(session)
            assert conversation(editor) == ["One", "<One>"]


async def test_a_run_that_was_cut_off_is_finished_on_loading(tmp_path):
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    async def reply(request):
        has_begun.set()
        await may_end.wait()
        return "At last."

    async with editing(Agent(FunctionModel(reply)), tmp_path) as editor:
        turn = editor.send("Hello.")
        await has_begun.wait()
        turn.add_done_callback(asyncio.Task.exception)
    may_end.set()
    async with editing(Agent(FunctionModel(reply)), tmp_path, editor.session) as editor:
        await editor.until(lambda: "At last." in editor.said)


async def test_a_prompt_right_after_loading_waits_behind_the_open_approval(tmp_path):
    @tool(requires_approval=True)
    def pay() -> None: ...

    agent = Agent(ScriptedModel([call("pay"), "Paid.", "Welcome."]), tools=[pay])
    async with editing(agent, tmp_path) as editor:
        turn = editor.send("Pay.")
        (await editor.requests.get()).cancel()
        await turn
    async with editing(agent, tmp_path, editor.session) as editor:
        first = await editor.requests.get()
        turn = editor.send("Thanks.")
        (await editor.requests.get()).choose("Allow once")
        assert (await turn, editor.said) == ("end_turn", "Paid.Welcome.")
        assert first.response.cancelled()


async def test_an_editor_lists_and_loads_only_this_agents_sessions(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "SESSIONS_PER_PAGE", 1)
    async with editing(echo("other"), tmp_path) as other:
        await other.ask("Not yours")
    async with editing(echo(), tmp_path) as editor:
        await editor.ask("The first\nquestion")
        await editor.runtime.run("Private", thread="private")
        first, editor.cwd = editor.session, str(tmp_path)
        await editor.begin()
        await editor.ask("Elsewhere")
        page = await editor.connection.list_sessions(cwd=str(tmp_path / "project"))
        assert [(x.session_id, x.title) for x in page.sessions] == [(first, "The first question")]
        assert (await editor.connection.list_sessions(cursor=page.next_cursor)).sessions == []
        for session in ("private", other.session, "missing"):
            with pytest.raises(RequestError, match="no session") as raised:
                await editor.begin(session)
            assert raised.value.code == -32002
