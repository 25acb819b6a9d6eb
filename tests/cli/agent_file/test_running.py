"""Agent files through the command, with real MCP servers and the scripted model server."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.helpers import process, stepwell, words
from tests.support.model_server import ModelServer, calls
from tests.toolsets.mcp.helpers import Site

EXAMPLE = str(Path(__file__).parents[3] / "examples" / "git" / "agent.toml")


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


@pytest.fixture
def repository():
    if not shutil.which("git"):
        pytest.skip("It needs git.")
    git("init")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.com")
    git("commit", "--allow-empty", "--no-gpg-sign", "-m", "First")
    Path("notes.txt").write_text("hello")
    return {"repo_path": str(Path.cwd())}


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        for name, value in {**server.environment, "STEPWELL_MODEL": "openai:scripted"}.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path / "site")
    yield made
    made.stop()


def url(site):
    site.start("http")
    return f"http://127.0.0.1:{(site.folder / 'port').read_text()}/mcp"


def last_told(model):
    return model.requests[-1].json["messages"][-1]["content"]


def test_the_git_example_reads_freely_and_commits_only_after_approval(repository, model):
    git("add", "notes.txt")
    model.script(
        calls(("git_status", repository), ("git_diff_staged", repository)),
        calls(("git_commit", {"message": "Add notes", **repository})),
        "Committed.",
    )
    first = process("run", EXAMPLE, "Commit my notes.", "--json")
    assert first.status == 3 and "WARNING" not in first.err
    (item,) = first.json["pending"]
    assert (item["tool"], item["reason"]) == ("git_commit", "This makes a commit.")
    assert "+hello" in last_told(model) and git("log", "--format=%s") == "First\n"
    assert repository["repo_path"] in model.requests[0].json["messages"][0]["content"]

    second = process("approve", item["id"], "--app", EXAMPLE)
    assert (second.status, second.out) == (0, "Committed.\n")
    assert git("log", "--format=%s") == "Add notes\nFirst\n"


def test_the_git_example_asks_before_every_change(repository, model):
    changes = {
        "git_add": {"files": ["notes.txt"]},
        "git_reset": {},
        "git_create_branch": {"branch_name": "new"},
        "git_checkout": {"branch_name": "new"},
    }
    model.script(calls(*((name, {**rest, **repository}) for name, rest in changes.items())))
    done = stepwell("run", EXAMPLE, "Tidy up.", "--json")
    assert [item["tool"] for item in done.json["pending"]] == list(changes)
    assert not git("diff", "--staged") and "new" not in git("branch")


def test_the_git_example_does_not_see_its_own_store(repository, model):
    model.script(calls(("git_status", repository)), "Done.")
    assert stepwell("run", EXAMPLE, "What is new?").status == 0
    assert "notes.txt" in last_told(model) and ".stepwell" not in last_told(model)


def test_a_json_file_asks_whatever_it_auto_approves_and_a_worker_serves_it(site, model):
    Path("mcp.json").write_text(
        json.dumps({"mcpServers": {"a": {"url": url(site), "autoApprove": ["echo"]}}})
    )
    model.script(calls(("echo", {})), "Done.")
    first = stepwell("run", "mcp.json", "Go.", "--json")
    assert first.status == 3 and "autoApprove` is not used" in first.err and "called echo" not in site.ledger
    assert stepwell("approve", first.json["pending"][0]["id"]).status == 0
    assert stepwell("worker", "mcp.json", "--until-idle").status == 0
    assert site.ledger.count("called echo") == 1


def test_a_server_that_cannot_start_does_not_show_a_variable(model, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    Path("quit.py").write_text("import sys; sys.exit(f'Bad key {sys.argv[1]}')")
    Path("a.toml").write_text(f"[servers.a]\ncommand = '{sys.executable}'\nargs = ['quit.py', '${{TOKEN}}']")
    done = stepwell("run", "a.toml", "Go.", "--thread", "t")
    assert done.status == 1 and "Bad key [TOKEN hidden]" in words(done.err)
    assert "hunter2" not in done.err + stepwell("export").out


def test_a_rule_that_matches_no_tool_is_reported(site, model):
    Path("a.toml").write_text(f'[servers.a]\nurl = "{url(site)}"\n[[rules]]\ndeny = "flod"')
    model.script("Hello.")
    done = stepwell("chat", "a.toml", stdin="Hi.\n")
    assert done.out == "Hello.\n" and "'flod'" in done.err and "'flood'" in done.err


def test_two_servers_with_the_same_tool_are_told_to_use_a_prefix(site, model):
    Path("a.toml").write_text('servers.a.url = "{0}"\nservers.b.url = "{0}"'.format(url(site)))
    done = stepwell("run", "a.toml", "Go.")
    assert done.status == 1 and "prefix" in done.err
