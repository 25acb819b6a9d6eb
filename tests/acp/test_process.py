"""The real command, driven by the official package's client."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

from acp import spawn_agent_process

from tests.acp.editor import Editor, diffs
from tests.support.workspaces import fill, on_disk

APP = """
import asyncio, os, sys
from pathlib import Path
from stepwell import Agent, tool
from stepwell.testing import ScriptedModel, call
from stepwell.workspace import Workspace

print("The app prints as it loads.")

@tool(effect="read")
async def think():
    await asyncio.Event().wait()

@tool(requires_approval=True)
def publish():
    os.write(1, b"A tool prints too.\\n")
    with Path(__file__).with_name("published").open("a") as file:
        file.write(f"once{sys.stdin.read()}")

fix = call("edit_file", path="greet.py", old_text="Helo", new_text="Hello")
replies = [fix, "It is fixed now.", call("think"), call("publish"), "It is out."]
agent = Agent(ScriptedModel(replies), name="coder", tools=[think, publish], capabilities=[Workspace(".")])
"""


@asynccontextmanager
async def launched(folder):
    editor = Editor(folder / "project")
    command = sys.executable, "-m", "stepwell", "acp", str(folder / "app.py")
    with (folder / "log").open("a") as log:
        async with spawn_agent_process(
            editor,
            *command,
            env=os.environ,
            cwd=editor.cwd,
            transport_kwargs={"stderr": log.fileno(), "shutdown_timeout": 60},
        ) as (_, process):
            yield editor, process


async def test_an_editor_streams_cancels_and_approves_across_a_kill(tmp_path):
    project = fill(tmp_path / "project", {"greet.py": "Helo\n"})
    (tmp_path / "app.py").write_text(APP)
    change = [(str(project / "greet.py"), "Helo\n", "Hello\n")]

    async with launched(tmp_path) as (editor, process):
        session = await editor.begin()
        assert editor.hello.agent_capabilities.load_session
        await editor.ask("Fix the typo.")
        assert [x.text for x in editor.chunks("agent_message")][:4] == ["It ", "is ", "fixed ", "now."]
        assert diffs(editor.cards[0]) == change

        turn = editor.send("Think.")
        await editor.until(lambda: editor.statuses == ["completed", "in_progress"])
        await editor.connection.cancel(session)
        assert (await turn, editor.statuses) == ("cancelled", ["completed", "failed"])

        turn = editor.send("Publish.")
        await editor.requests.get()
        process.kill()
        await process.wait()
        await asyncio.gather(turn, return_exceptions=True)

    async with launched(tmp_path) as (editor, process):
        await editor.begin(session)
        assert [x.text for x in editor.chunks("user_message")] == ["Fix the typo.", "Think.", "Publish."]
        assert editor.said.strip() == "It is fixed now.\n\n*The run was cancelled.*"
        assert (diffs(editor.cards[0]), editor.statuses) == (change, ["completed", "failed", "pending"])
        (await editor.requests.get()).choose("Allow once")
        await editor.until(lambda: "It is out." in editor.said)
        assert on_disk(project) == {"greet.py": "Helo\n"}
        await editor.ask("/apply")
        assert on_disk(project) == {"greet.py": "Hello\n"}

    assert (process.returncode, (tmp_path / "published").read_text()) == (0, "once")
    printed = (tmp_path / "log").read_text().splitlines()
    assert printed == ["The app prints as it loads."] * 2 + ["A tool prints too."]
