import asyncio
import re
import threading
import time

import pytest

from stepwell import Agent, Answer, Context, Deny, NeedClarification, Retry, RetryableError, RunRequest, tool
from stepwell.errors import UsageError
from stepwell.runtime.drive import late_results
from stepwell.testing import ScriptedModel, call, crash_test, crash_test_async, crashes
from tests.support.runs import until


class Bank:
    def __init__(self):
        self.charges = []

    def charge(self, ctx: Context, amount: int):
        self.charges.append(ctx.idempotency_key)
        return "charged"

    async def charge_later(self, ctx: Context, amount: int):
        await asyncio.sleep(0)
        return self.charge(ctx, amount)

    def charge_once(self, ctx: Context, amount: int):
        return "charged" if ctx.idempotency_key in self.charges else self.charge(ctx, amount)

    def look_up(self, ctx: Context, amount: int):
        return "charged" if ctx.idempotency_key in self.charges else RetryableError("No.", retry_after=0)

    def check(self, result):
        assert len(self.charges) == 1 if result.status == "completed" else len(self.charges) <= 1

    def agent(self, function=None, **options):
        charge = tool(function or self.charge, name="charge", **options)
        return Agent(ScriptedModel([call("charge", amount=5), "Paid."]), tools=[charge])

    def test(self, agent, **options):
        return crash_test(agent, "Pay.", **{"check": self.check, "setup": self.charges.clear, **options})


@pytest.fixture
def bank():
    return Bank()


def test_a_write_passes_and_waits_for_a_person_only_between_its_intent_and_its_result(bank):
    report = bank.test(bank.agent())

    waiting = {name: result.pending[0].kind for name, result in report.results.items() if result.pending}
    assert waiting == {"after intent charge #1": "uncertain", "before result charge #1": "uncertain"}
    assert {"no crash", "before request #1", "after request #1", "after end #1"} < report.results.keys()
    assert "before result charge #1: waiting on charge (uncertain)" in str(report)


async def test_a_result_that_a_crash_lost_is_not_sent_for_ever(bank):
    earlier = late_results._carried.copy()
    bank.test(bank.agent())
    await until(lambda: late_results._carried.copy() <= earlier)


@pytest.mark.parametrize("effect", ["read", "idempotent"])
@pytest.mark.parametrize("function", ["charge", "charge_later"])
def test_a_wrongly_declared_effect_is_caught(bank, effect, function):
    with pytest.raises(AssertionError, match="charge ran to its end, but its result was lost"):
        bank.test(bank.agent(getattr(bank, function), effect=effect))


@pytest.mark.parametrize(
    ("reconcile", "meaning"),
    [
        (lambda amount: "charged", "the tool never started"),
        (lambda amount: RetryableError("No.", retry_after=0), "its result was lost"),
    ],
)
def test_a_wrong_reconcile_is_caught(bank, reconcile, meaning):
    with pytest.raises(AssertionError, match=meaning):
        bank.test(bank.agent(reconcile=reconcile))


def test_a_right_effect_or_reconcile_always_completes(bank):
    for agent in (bank.agent(bank.charge_once, effect="idempotent"), bank.agent(reconcile=bank.look_up)):
        assert {result.output for result in bank.test(agent).results.values()} == {"Paid."}


def test_a_failure_tells_what_happened_and_how_to_run_only_that_trial(bank):
    agent, trials = bank.agent(effect="idempotent"), []
    with pytest.raises(AssertionError) as failure:
        bank.test(agent)
    story = r"(?s)stored: the intent to call charge.*lost: +the result of charge.*the crash.*made again"
    assert re.search(story, str(failure.value))

    only = re.search("only='(.*)'", str(failure.value))[1]
    with pytest.raises(AssertionError, match=only):
        bank.test(agent, only=only, setup=lambda: trials.append(bank.charges.clear()))
    assert len(trials) == 1


def test_a_boundary_that_is_never_reached_is_an_error(bank):
    with pytest.raises(UsageError, match="never came to"):
        bank.test(bank.agent(), only="before result refund #1")


def test_a_check_may_return_false_or_use_pytest_fail(bank):
    with pytest.raises(AssertionError, match=r"(?s)with no crash.*returned False"):
        bank.test(bank.agent(), check=lambda result: result.status == "failed")
    with pytest.raises(pytest.fail.Exception) as failure:
        bank.test(bank.agent(), check=lambda result: result.pending and pytest.fail("It waits."))
    assert "after intent charge #1" in failure.value.__notes__[0]


def test_approvals_are_approved_by_default_and_a_lost_decision_is_sent_again(bank):
    report = bank.test(bank.agent(requires_approval=True, reconcile=bank.look_up))
    assert (
        report.results["before decision #1"].output == report.results["after decision #1"].output == "Paid."
    )


def test_decide_settles_each_item_once(bank):
    asked = []

    async def decide(item):
        asked.append(item.id)
        if item.kind == "question":
            return Answer(item.id, "Visa.")
        return Answer(item.id, "charged") if bank.charges else Retry(item.id)

    def charge(ctx: Context, amount: int):
        return bank.charge(ctx, amount) if ctx.answers else NeedClarification("Which card?")

    report = bank.test(bank.agent(charge), decide=decide)
    assert {result.status for result in report.results.values()} == {"completed"}
    assert len(asked) == len(set(asked))


def test_a_denied_tool_never_runs(bank):
    agent = bank.agent(requires_approval=True)
    report = bank.test(agent, decide=lambda item: Deny(item.id), check=lambda result: bank.charges == [])
    assert {result.status for result in report.results.values()} == {"completed"}


def test_a_factory_builds_the_agent_again_after_each_crash(bank):
    built = []
    bank.test(lambda: built.append(1) or bank.agent(), only="after request #1")
    assert len(built) == 2


def test_run_options_and_requests_reach_the_run():
    seen = set()

    @tool(effect="read")
    def who(ctx: Context):
        seen.add((ctx.thread, ctx.run_id, ctx.metadata["user"]))

    agent = Agent(ScriptedModel([call("who"), "Hello."]), tools=[who])
    crash_test(agent, RunRequest("t", "Hi.", run_id_hint="mine"), check=bool, metadata={"user": "ada"})
    assert seen == {("t", "mine", "ada")}


def test_a_handler_is_run_again_when_its_delivery_was_not_recorded():
    told, counts = [], set()
    agent = Agent(ScriptedModel(["Hello."]), on_finished=told.append)
    crash_test(agent, "Hi.", setup=told.clear, check=lambda result: counts.add(len(told)))
    assert counts == {1, 2}


def test_a_sync_tool_that_runs_at_the_crash_ends_before_anything_else_begins():
    running, quick_is_done = [], threading.Event()

    @tool(effect="read")
    def quick():
        quick_is_done.set()

    @tool(effect="read")
    def slow():
        running.append(1)
        quick_is_done.wait()
        time.sleep(0.02)  # So that it is still running when the process dies at the result of `quick`.
        running.pop()

    def nothing_is_running(*result):
        assert not running

    def build():
        nothing_is_running()
        return Agent(ScriptedModel([[call("quick"), call("slow")], "Done."]), tools=[quick, slow])

    report = crash_test(build, "Go.", setup=quick_is_done.clear, check=nothing_is_running)
    assert {result.output for result in report.results.values()} == {"Done."}


async def test_it_works_inside_an_async_test(bank):
    assert "after end #1" in bank.test(bank.agent()).results


async def test_the_async_form_runs_everything_on_the_tests_own_loop(bank):
    loops = set()

    async def charge(ctx: Context, amount: int):
        loops.add(asyncio.get_running_loop())
        return bank.charge(ctx, amount)

    async def check(result):
        bank.check(result)

    with pytest.raises(AssertionError, match="result was lost"):
        await crash_test_async(
            bank.agent(charge, effect="read"), "Pay.", check=check, setup=bank.charges.clear
        )
    assert loops == {asyncio.get_running_loop()}


def test_trials_decisions_and_time_are_bounded(bank, monkeypatch):
    monkeypatch.setattr(crashes, "MAX_CRASHES", 3)
    with pytest.raises(UsageError, match="more than 3 boundaries"):
        bank.test(bank.agent())

    monkeypatch.setattr(crashes, "MAX_DECISIONS", 3)
    with pytest.raises(UsageError, match="more than 3 decisions"):
        bank.test(
            bank.agent(lambda amount: NeedClarification("Sure?")), decide=lambda item: Answer(item.id, 1)
        )

    async def hang(amount: int):
        await asyncio.Event().wait()

    monkeypatch.setattr(crashes, "TRIAL_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(AssertionError, match="a tool that hangs"):
        bank.test(bank.agent(hang))


def test_mistakes_in_the_call_are_named(bank):
    with pytest.raises(UsageError, match="must be functions"):
        bank.test(bank.agent(), check=None)
    with pytest.raises(UsageError, match="no option 'store'"):
        bank.test(bank.agent(), store="x.db")
