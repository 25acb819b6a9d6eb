import asyncio
import os
import sys
from dataclasses import dataclass

import pytest

from stepwell import Agent, Approve, Deny, Milestone, Runtime, Success, Verifier, Workflow
from stepwell.errors import UsageError
from stepwell.events import MilestoneJudged
from stepwell.kernel.format.model import ModelFault
from stepwell.models import ModelError
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support.runs import approve, records, texts, until
from tests.support.teams import Ledger, latest, relay, scripted


def passes(ctx, answer):
    return True


def checked_by(verifier, *replies, attempts=3, **options):
    return scripted(
        "a", *replies, milestones=[Milestone("m", "It is right.", verifier, attempts=attempts)], **options
    )


async def verdicts(path, thread):
    async with Runtime(store=path) as runtime:
        return [(x.passed, x.reason) for x in await records(runtime, thread, MilestoneJudged)]


async def test_a_failures_reason_goes_back_to_the_model(path):
    agent = checked_by(lambda ctx, answer: answer == "right" or "Try harder.", "wrong", "right")
    async with Runtime(agent, store=path) as runtime:
        result = await runtime.run("go")
        told = await texts(runtime, result.thread)
    assert result.output == "right"
    assert "Phase 1 of 1, m, begins. It is done when: It is right." in told[0]
    assert told[2] == "[Notice] Phase m has not passed. Mend this, then answer again. Try harder."


async def test_the_run_cannot_complete_with_a_phase_unpassed_but_can_be_continued(path):
    agent = checked_by(lambda ctx, answer: answer == "c", "a", "b", "c", attempts=2)
    failed = await agent.run("go", store=path)
    assert (failed.reason, failed.text) == ("milestone_failed", "b")
    assert (await agent.run(continue_run_id=failed.run_id, store=path)).output == "c"


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        (lambda ctx, x: 1 / 0, "could not be checked: ZeroDivisionError"),
        (lambda ctx, x: None, "returned None"),
        (lambda ctx, x: 1, "returned 1"),
    ],
)
async def test_a_broken_verifier_passes_nothing(path, check, reason):
    assert reason in (await checked_by(check, "a", attempts=1).run("go", store=path)).error


async def test_evidence_must_come_from_a_tool_in_this_run_and_phase(path):
    asked = []

    async def test():
        return Success({"report": "green"})

    def check(ctx, answer):
        asked.append((answer, ctx.working_set["report"]))
        return True

    phases = [Milestone(name, "Tested.", check, evidence=["report"]) for name in ("one", "two")]
    replies = [call("test"), "first", "report: green", call("test"), "second", "stale", "stale", "stale"]
    agent = scripted("a", *replies, tools=[test], milestones=phases)
    assert (await agent.run("go", thread="t", store=path)).output == "second"
    assert (await agent.run("again", thread="t", store=path)).reason == "milestone_failed"
    assert asked == [("first", "green"), ("second", "green")]
    assert (await verdicts(path, "t"))[1] == (False, "No tool has exported report in this phase.")


async def test_a_childs_tool_gives_evidence_and_is_held_to_the_locks(path):
    ledger = Ledger()

    async def test():
        return Success({"report": 1})

    child = relay("helper", [call("test"), call("pay", order="A7")], tools=[test, ledger.pay])
    phase = Milestone("m", "Tested.", passes, evidence=["report"], unlocks=["pay"])
    result = await relay("a", call("helper", task="x"), subagents=[child], milestones=[phase]).run(
        "go", store=path
    )
    assert ("locked until" in result.output, ledger.paid) == (True, [])


async def test_a_pass_unlocks_tools_and_changes_no_prefix(path):
    ledger, requests = Ledger(), []
    replies = [call("pay", order="early"), "planned", call("pay", order="A7"), "done"]

    def reply(request):
        requests.append(request)
        return replies[request.turn]

    phases = [Milestone("plan", "Planned.", passes, unlocks=["p*"]), Milestone("act", "Paid.", passes)]
    result = await Agent(FunctionModel(reply), tools=[ledger.pay], milestones=phases).run("go", store=path)
    assert (result.output, ledger.paid) == ("done", ["A7"])
    assert latest(requests[1]) == "The call was denied. It is locked until the phase 'plan' has passed."
    assert all(request.tools == requests[0].tools for request in requests)


async def test_only_the_last_phase_needs_a_typed_answer(path):
    @dataclass
    class Count:
        n: int

    seen = []
    phases = [Milestone(name, "Done.", lambda ctx, answer: seen.append(answer) or True) for name in "ab"]
    agent = scripted(
        "a", "words", "more words", call("final_answer", n="2"), milestones=phases, output_type=Count
    )
    assert ((await agent.run("go", store=path)).output, seen) == (Count(2), ["words", {"n": 2}])


def python(code, **options):
    return Verifier.command([sys.executable, "-c", code], **options)


async def test_a_command_passes_by_its_exit_status(path, tmp_path):
    def fix():
        (tmp_path / "fixed").touch()

    command = python("print('x' * 10**6); open('fixed')", cwd=lambda ctx: tmp_path)
    result = await checked_by(command, "done?", call("fix"), "done", tools=[fix]).run("go", store=path)
    (first, reason), (second, _) = await verdicts(path, result.thread)
    assert (first, second, len(reason) < 4000) == (False, True, True)
    assert reason.startswith("The check exited with status 1.")
    assert "FileNotFoundError" in reason


async def test_a_command_that_hangs_or_is_missing_fails(path):
    slow = checked_by(python("import time; time.sleep(60)", timeout=0.2), "a", attempts=1)
    assert "timed out after 0.2 s" in (await slow.run("go", store=path)).error
    missing = checked_by(Verifier.command(["no-such-program; true"]), "a", attempts=1)
    assert "FileNotFoundError" in (await missing.run("go", store=path)).error


async def test_a_command_has_the_environment_but_the_model_is_not_shown_its_secrets(path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "q7Zr2mXw9Lk4")
    command = python("import os; print(os.environ['SHOP_API_KEY'], os.environ['STEPWELL_STORE']); exit(1)")
    error = (await checked_by(command, "a", attempts=1).run("go", store=path)).error
    assert error.endswith(f"[SHOP_API_KEY hidden] {os.environ['STEPWELL_STORE']}")


async def test_a_cancel_ends_the_command(path, tmp_path):
    pid_file = tmp_path / "pid"
    command = python(
        "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(60)", cwd=tmp_path
    )

    def is_gone():
        try:
            os.kill(int(pid_file.read_text()), 0)
        except ProcessLookupError:
            return True

    async with Runtime(checked_by(command, "a"), store=path) as runtime:
        running = asyncio.create_task(runtime.run("go", thread="t"))
        await until(lambda: pid_file.exists() and pid_file.read_text())
        await runtime.cancel("t")
        assert (await running).status == "cancelled"
        await until(is_gone)


async def test_a_model_judges_and_its_tokens_count(path):
    judge = ScriptedModel(["**FAIL**: too short.", "It should pass.", "PASS"])
    result = await checked_by(Verifier.model(judge), "a", "b", "c").run("go", store=path)
    alone = await checked_by(passes, "a").run("go", store=path)
    assert await verdicts(path, result.thread) == [(False, "too short."), (True, "")]
    assert result.usage.total_tokens > 6 * alone.usage.total_tokens


async def test_by_default_the_agents_model_judges_and_a_passing_fault_uses_no_attempt(path):
    cases = []

    def reply(request):
        if request.purpose == "turn":
            return "my answer"
        cases.append(latest(request))
        if len(cases) == 1:
            raise ModelError(ModelFault("transient", "Busy.", 0.01))
        return "PASS"

    agent = Agent(FunctionModel(reply), milestones=[Milestone("m", "It rhymes.", attempts=1)])
    assert (await agent.run("a poem", store=path)).output == "my answer"
    assert all(text in cases[1] for text in ("a poem", "my answer", "It rhymes."))


async def test_a_person_verifies_from_another_process(path):
    def agent():
        return checked_by(Verifier.person(), "a", "b")

    (item,) = (await agent().run("go", store=path)).pending
    assert (item.kind, item.phase, item.arguments["answer"]) == ("approval", "m", "a")
    with pytest.raises(UsageError, match="cannot be edited"):
        await agent().run(decisions=[Approve(item.id, {"answer": "z"})], store=path)
    again = await agent().run(decisions=[Deny(item.id, "Too short.")], store=path)
    assert (await agent().run(decisions=approve(again), store=path)).output == "b"
    assert (await verdicts(path, item.thread))[0] == (
        False,
        "A person did not approve it. The reason given: Too short.",
    )


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Verifier.command("pytest -q"), "A command is a list"),
        (lambda: Verifier.command(["x"], timeout=0), "positive number"),
        (lambda: Milestone("m", " "), "needs `criteria`"),
        (lambda: Milestone("m", "c", "person"), "not a verifier"),
        (lambda: Milestone("m", "c", lambda: True), r"must take `\(ctx, answer\)`"),
        (lambda: Milestone("m", "c", evidence="report"), "`evidence` must be"),
        (lambda: Agent(milestones=[Milestone("m", "c")] * 2), "an id of its own"),
    ],
)
def test_a_milestone_that_cannot_work_is_refused(make, error):
    with pytest.raises(UsageError, match=error):
        make()


async def test_an_answer_after_a_late_message_is_verified_too(path):
    agent = checked_by(Verifier.person(), "good", "bad")
    waiting = await agent.run("go", thread="t", store=path)
    await agent.run("One more thing.", thread="t", on_busy="steer", store=path)
    (item,) = (await agent.run(decisions=approve(waiting), store=path)).pending
    assert item.arguments["answer"] == "bad"


def test_a_lock_that_matches_no_tool_is_warned_of(caplog):
    Agent(tools=[Ledger().pay], milestones=[Milestone("m", "c", unlocks=["pey"])])
    assert "Did you mean 'pay'?" in caplog.text


async def test_a_locked_agent_is_not_reached_through_a_workflow(path):
    flow = Workflow("flow")
    flow.agent(relay("admin"), "x")
    phase = Milestone("m", "Done.", passes, unlocks=["admin"])
    result = await relay("a", call("flow", task="x"), subagents=[flow], milestones=[phase]).run(
        "go", store=path
    )
    assert "Node admin failed: It was not started. It is locked until" in result.output
