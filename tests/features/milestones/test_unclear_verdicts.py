"""A verdict that is unclear is asked for again, and never guessed."""

from stepwell import Agent, Limits, Milestone, Runtime, Verifier, Workflow
from stepwell.events import MilestoneJudged, TextDelta
from stepwell.testing import FunctionModel
from tests.support.runs import collect, records
from tests.support.teams import scripted


def judged_by(*replies, answers=("Fixed.",)):
    said = iter(replies)
    judge = Verifier.model(FunctionModel(lambda request: next(said), "judge"))
    return scripted("fixer", *answers, milestones=[Milestone("fix", "Tests pass.", judge, attempts=2)])


def best_of_two(*replies):
    drafts = iter(["wrong", "right"])
    flow = Workflow("essay", limits=Limits(concurrency=1))
    writer = Agent(FunctionModel(lambda request: next(drafts)), name="writer")
    flow.best_of(writer, "Write it.", times=2, judge=scripted("judge", *replies))
    return flow


async def test_an_unclear_verdict_uses_none_of_the_phases_attempts(path):
    async with Runtime(judged_by("Hm.", "Hard to say.", "PASS"), store=path) as runtime:
        assert (await runtime.run("Fix it.", thread="t")).output == "Fixed."
        assert [record.passed for record in await records(runtime, "t", MilestoneJudged)] == [True]


async def test_a_judge_that_stays_unclear_fails_the_run_which_can_be_continued(path):
    agent = judged_by("Hm.", "Hm.", "Hm.", "PASS", answers=("Fixed.", "It is fixed."))
    failed = await agent.run("Fix it.", store=path)
    assert failed.reason == "model_error"
    assert "neither PASS nor FAIL" in failed.error
    assert (await agent.run(continue_run_id=failed.run_id, store=path)).status == "completed"


async def test_best_of_asks_its_judge_again(path):
    assert (await best_of_two("Answer 0 is wrong.", "1").run(store=path)).output == "right"


async def test_best_of_fails_rather_than_guess(path):
    result = await best_of_two(*["Answer 0 is wrong."] * 3).run(store=path)
    assert result.reason == "node_failed"
    assert "no clear number" in result.error


async def test_an_answer_that_a_milestone_rejects_is_never_streamed(path):
    agent = judged_by("FAIL", "PASS", answers=("Too soon.", "Really fixed."))
    events = await collect(agent.stream("Fix it.", store=path))
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Really fixed."
