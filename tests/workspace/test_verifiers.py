"""A milestone's verifier checks the thread's files, and not the folder that they were copied from."""

import pytest

from stepwell import Agent, Milestone, Runtime, Verifier, tool
from stepwell.testing import ScriptedModel, call
from stepwell.workspace import Unconfined, Workspace, capability
from tests.support.workspaces import contents, needs_bubblewrap

BREAK = call("write_file", path="a.txt", content="broken\n")
MEND = call("write_file", path="a.txt", content="one\ntwo\n")


def checked_by(verifier, workspace, *replies, attempts=1):
    milestone = Milestone("m", "It is right.", verifier, attempts=attempts)
    return Agent(ScriptedModel(list(replies)), capabilities=[workspace], milestones=[milestone])


def function(ctx, answer):
    ctx.path("litter").write_text("")
    return (text := ctx.path("a.txt").read_text()).startswith("one") or text


@pytest.mark.parametrize("kind", [pytest.param("command", marks=needs_bubblewrap), "function"])
async def test_a_verifier_sees_the_agents_changes_and_its_own_are_dropped(source, kind):
    command = Verifier.command(["sh", "-c", "touch litter; cat a.txt; grep -q one a.txt"], cwd=source)
    verifier = command if kind == "command" else function
    async with Runtime(checked_by(verifier, Workspace(source), BREAK, "Done.", MEND, "Done.")) as runtime:
        failed = await runtime.run("Go.", thread="t")
        assert failed.reason == "milestone_failed" and "broken" in failed.error
        assert (await runtime.run(continue_run_id=failed.run_id)).status == "completed"
        assert sorted(await contents(runtime)) == ["a.txt", "src/b.py"]
    assert not (source / "litter").exists()


@needs_bubblewrap
async def test_a_command_gets_the_workspaces_variables_and_no_shell_reads_its_arguments(source, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "host")
    verifier = Verifier.command(["sh", "-c", 'echo "$OF_THE_HOST|$A|$B|$0" *; false', "$A; x"], cwd="src")
    result = await checked_by(verifier, Workspace(source, env={"A": "a"}, setup="export B=b"), "Hi.").run(
        "Go."
    )
    assert result.error.endswith("exited with status 1. Its output ends:\n|a|b|$A; x b.py")


@pytest.mark.parametrize(
    ("options", "said"),
    [({"timeout": 0.1}, "limit of 0.1 seconds"), ({"cwd": ".."}, "outside the workspace")],
)
async def test_a_command_that_hangs_or_would_run_elsewhere_fails(source, options, said):
    agent = checked_by(
        Verifier.command(["sleep", "60"], **options), Workspace(source, sandbox=Unconfined()), "Hi."
    )
    assert said in (await agent.run("Go.")).error


async def test_a_command_is_not_run_unconfined_unless_that_was_asked_for(source, monkeypatch):
    monkeypatch.setattr(capability, "_default_sandbox", Unconfined)
    result = await checked_by(Verifier.command(["true"]), Workspace(source)).run("Go.")
    assert result.reason == "agent_error" and "sandbox=Unconfined()" in result.error


@pytest.mark.parametrize("untrusted", [True, False])
async def test_what_a_failed_command_printed_marks_the_thread_of_an_untrusted_workspace(source, untrusted):
    @tool
    def send() -> str:
        """Send a mail."""
        return "Sent."

    agent = Agent(
        ScriptedModel(["Done.", call("send"), "Done."]),
        tools=[send],
        capabilities=[Workspace(source, sandbox=Unconfined(), untrusted=untrusted)],
        milestones=[Milestone("m", "It is right.", Verifier.command(["false"]), attempts=2)],
    )
    reasons = [item.reason for item in (await agent.run("Go.")).pending]
    assert reasons == ["The thread has read untrusted content from the verifier of m."] * untrusted
