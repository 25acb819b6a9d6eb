import itertools
import secrets

import pytest

from stepwell import Agent, Context, File, Message, tool
from stepwell.errors import UsageError
from stepwell.testing import ScriptedModel, call, crash_test
from stepwell.workspace import Workspace
from stepwell.workspace.folders.folder import Folder
from stepwell.workspace.transaction import Transaction
from tests.support.workspaces import coder, needs_bubblewrap, script, sh, worker, write


def completed(result):
    assert result.status == "completed"


def anything(result):
    return True


def append(ctx: Context):
    with ctx.path("log").open("a") as file:
        file.write("line\n")


def agent_with(function, **options):
    writer = tool(function, name="note", workspace=True, **{"effect": "read", **options})
    return Agent(ScriptedModel([call("note"), "Done."]), tools=[writer], capabilities=[Workspace()])


class Forgetful:
    """It does not expect its changes to be rolled back."""

    def __init__(self):
        self.done = set()

    def note(self, ctx: Context):
        if ctx.idempotency_key not in self.done:
            append(ctx)
        self.done.add(ctx.idempotency_key)


@needs_bubblewrap
def test_a_command_passes_at_every_boundary_and_leaves_no_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path))

    report = crash_test(coder(), script(sh("echo 1 >> log")), check=completed)

    assert {"before files #1", "after files #2"} < report.results.keys()
    assert [folder.name for folder in (tmp_path / "workspaces").iterdir()] == ["trash"]


@pytest.mark.parametrize("only", [None, "before result note #1"])
def test_a_tool_that_does_not_write_again_after_a_rollback_is_caught(only):
    with pytest.raises(AssertionError, match=r"do not match the conversation.*'log' is missing"):
        crash_test(agent_with(Forgetful().note), "Go.", check=completed, only=only)


def test_a_folder_that_is_not_rolled_back_is_caught(monkeypatch):
    async def leave_it(folder, tree, repository, rebuilt):
        pass

    monkeypatch.setattr(Folder, "check_out", leave_it)
    with pytest.raises(AssertionError, match="'log' differs"):
        crash_test(agent_with(append), "Go.", check=completed, only="before result note #1")


def test_changes_that_a_second_attempt_loses_are_caught_in_a_child(monkeypatch):
    seal, seen = Transaction.seal, set()

    def lose_them(transaction, outcome):
        is_repeat = transaction.repository._holder in seen
        seen.add(transaction.repository._holder)
        return outcome if is_repeat else seal(transaction, outcome)

    monkeypatch.setattr(Transaction, "seal", lose_them)
    message, only = script(["worker", {"task": script(write("a", "1"))}]), "after files #1 in worker-1"
    with pytest.raises(AssertionError, match="'a' is missing, 'a' is missing in worker-1"):
        crash_test(coder(subagents=[worker()]), message, check=completed, only=only)


@pytest.mark.parametrize("reconcile", [None, lambda ctx: "It was done."])
def test_a_write_that_stays_rolled_back_passes(reconcile):
    agent = agent_with(append, effect="write", reconcile=reconcile)
    message, only = Message.user("Go.", File(b"1,2", name="a.csv")), "before result note #1"

    report = crash_test(agent, message, check=anything, only=only)

    assert report.results[only].status == ("completed" if reconcile else "waiting")


def test_files_that_differ_with_no_crash_are_left_out_and_the_others_are_not():
    clock, forgetful, only = itertools.count(), Forgetful(), "before result note #1"

    def stamp(ctx: Context):
        ctx.path("time").write_text(str(next(clock)))
        ctx.path(secrets.token_hex(8)).touch()

    def both(ctx: Context):
        stamp(ctx)
        forgetful.note(ctx)

    crash_test(agent_with(stamp), "Go.", check=completed, only=only)
    with pytest.raises(AssertionError, match=r"no crash, 'log' is missing\. "):
        crash_test(agent_with(both), "Go.", check=completed, only=only)


def test_varying_names_the_files_that_may_differ():
    def note(ctx: Context):
        ctx.path("attempt.log").write_text(str(ctx.attempt))

    agent, options = agent_with(note), {"check": completed, "only": "before result note #1"}

    crash_test(agent, "Go.", varying=["*.log"], **options)
    with pytest.raises(AssertionError, match="name it in `varying`"):
        crash_test(agent, "Go.", **options)
    with pytest.raises(UsageError, match="a list of patterns"):
        crash_test(agent, "Go.", varying="*.log", **options)


def test_a_crash_while_a_tool_stores_its_files_is_not_logged_as_the_tools_failure(caplog):
    for side in ("before", "after"):
        report = crash_test(coder(), script(write("a", "1")), check=completed, only=f"{side} files #2")
        assert len(report.results) == 1
    assert caplog.text == ""
