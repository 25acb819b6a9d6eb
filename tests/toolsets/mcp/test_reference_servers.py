"""Servers that others wrote. `.ci/run` installs those that `make` does not."""

import base64
import os
import shutil
import subprocess
import sys

import pytest

from stepwell import Agent, Approve, Rule
from stepwell.mcp import MCPServer
from stepwell.testing import call
from tests.support.agents import Script
from tests.toolsets.mcp.helpers import ROOT, run

INSTALLED = ROOT / ".venv" / "mcp-servers"
OLD_PYTHON = INSTALLED / "git" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
FILES = (
    INSTALLED / "files" / "node_modules" / "@modelcontextprotocol" / "server-filesystem" / "dist" / "index.js"
)


def require(program, path):
    if not shutil.which(program) or not shutil.which(path, os.F_OK):
        pytest.skip(f"It needs {program} and {path}, which .ci/run installs.")


@pytest.mark.parametrize("python", [sys.executable, OLD_PYTHON], ids=["sdk 2", "sdk 1"])
async def test_the_git_server_commits_once_after_approval(python, tmp_path, caplog):
    require("git", python)
    (repository := tmp_path / "repository").mkdir()

    def git(*words):
        return subprocess.run(
            ["git", *words], cwd=repository, capture_output=True, text=True, check=True
        ).stdout

    git("init")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.com")
    git("commit", "--allow-empty", "--no-gpg-sign", "-m", "First")
    (repository / "notes.txt").write_text("hello")
    where = {"repo_path": str(repository)}
    model = Script(
        call("git_status", **where),
        call("git_add", files=["notes.txt"], **where),
        call("git_commit", message="Add notes", **where),
        call("git_log", **where),
        "done",
    )
    server = MCPServer(python, ["-m", "mcp_server_git", "--repository", repository], trusted=True)
    agent = Agent(model, tools=[server], rules=[Rule.ask("git_commit")])

    (item,) = (await agent.run("Commit my notes.", thread="t")).pending
    assert "notes.txt" in model.told[0] and git("log", "--format=%s") == "First\n"
    assert (await agent.run(thread="t", decisions=[Approve(item.id)])).output == "done"
    assert git("log", "--format=%s") == "Add notes\nFirst\n" and "Add notes" in model.told[3]
    assert not caplog.records


async def test_the_filesystem_server_writes_reads_and_refuses(tmp_path, caplog):
    require("node", FILES)
    (folder := tmp_path / "allowed").mkdir()
    (folder / "dot.png").write_bytes(picture := b"\x89PNG\r\n\x1a\n....")
    (tmp_path / "outside.txt").write_text("private")
    _, model = await run(
        MCPServer("node", [FILES, folder], trusted=True),
        call("write_file", path=str(folder / "a.txt"), content="héllo"),
        call("read_text_file", path=str(folder / "a.txt")),
        call("read_media_file", path=str(folder / "dot.png")),
        call("read_text_file", path=str(tmp_path / "outside.txt")),
    )
    _, text, media, outside = model.results
    assert text.text == (folder / "a.txt").read_text("utf-8") == "héllo"
    encoded = base64.b64encode(picture).decode()
    assert [image.url for image in media.images] == [f"data:image/png;base64,{encoded}"]
    assert encoded not in media.text
    assert outside.is_error and "Access denied" in outside.text and "unknown" not in outside.text
    assert not caplog.records
