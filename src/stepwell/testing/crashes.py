"""`crash_test`: run a user's agent once for each place where it could crash, and check each outcome."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Unpack

from stepwell.api.agent import AgentSpec
from stepwell.errors import UsageError
from stepwell.kernel.format.pending import Approve, Decision, Pending, are_met, is_only_a_vote
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import RunResult
from stepwell.runtime import background
from stepwell.runtime.performers.user_code import describe
from stepwell.runtime.requests import RunInput, RunOptions
from stepwell.runtime.runtime import Runtime
from stepwell.testing.boundaries import CrashingStore, TrialState
from stepwell.testing.workspaces import FileCheck, Histories, read_histories

MAX_CRASHES = 500
MAX_DECISIONS = 200
"""The most decisions that one trial may ask for."""
TRIAL_TIMEOUT_SECONDS = 120
MAX_TIMELINE_LINES = 40
NO_CRASH = "no crash"

Agents = AgentSpec | Callable[[], AgentSpec | Awaitable[AgentSpec]]
Decide = Callable[[Pending], Decision | Awaitable[Decision | None] | None]


class CrashOptions(RunOptions, total=False):
    setup: Callable[[], object] | None
    decide: Decide | None
    only: str | None
    varying: Sequence[str]


@dataclass(frozen=True)
class CrashReport:
    """What a `crash_test` that passed has tried."""

    results: Mapping[str, RunResult]
    """What `check` was given in each trial, by the name of its boundary."""

    def __str__(self) -> str:
        return "\n".join(f"{boundary}: {_outcome(result)}" for boundary, result in self.results.items())


def crash_test(
    agent: Agents, input: RunInput, *, check: Callable[[RunResult], object], **options: Unpack[CrashOptions]
) -> CrashReport:
    """Run the agent with no crash, then once for each boundary: crash there, resume, and call `check`.

    It raises `AssertionError` at the first trial that fails. It works in sync and async tests, on an
    event loop of its own. Each function given to it may be sync or async.

    A boundary is the moment just before or just after a commit, in any thread of the tree. Each trial has
    a new store in memory. To start in the middle of a conversation, give its messages as the input. A
    tool that is running at the crash is told to stop and is waited for. No power cut is simulated. Files
    are compared only if the trial made the same calls, and its children ended in the same order.

    Args:
        agent: An agent, or a function that builds one, which is called again after each crash.
        input: What `agent.run` takes, as are any options not named here.
        check: Gets the result once the run has ended or is left waiting. It raises, or returns False.
        setup: Called before each trial, to reset whatever the tools act on.
        decide: Gets each pending item, and returns a decision or None to leave it waiting. By
            default approvals are approved, by as many people as they need, and all else is left.
        only: The name of one boundary, to run just that trial.
        varying: Patterns, as in `logs/*`, of a workspace's files that may differ after a crash. The others
            must be as they are after the same calls with no crash.
    """
    __tracebackhide__ = True
    return background.run(crash_test_async(agent, input, check=check, **options))


async def crash_test_async(
    agent: Agents, input: RunInput, *, check: Callable[[RunResult], object], **options: Unpack[CrashOptions]
) -> CrashReport:
    """Like `crash_test`, but on the caller's event loop, for tools whose client or server lives there."""
    __tracebackhide__ = True
    run_options: dict[str, Any] = dict(options)
    setup, decide, only = (run_options.pop(name, None) for name in ("setup", "decide", "only"))
    if not all(callable(function) for function in (check, setup or check, decide or check)):
        raise UsageError("`check`, `setup` and `decide` must be functions. Give them without calling them.")
    varying = run_options.pop("varying", ())
    if not (isinstance(varying, list | tuple) and all(isinstance(pattern, str) for pattern in varying)):
        raise UsageError("`varying` must be a list of patterns, such as ['logs/*'].")
    results: dict[str, RunResult] = {}

    async def play(is_target: Callable[[frozenset[str]], bool]) -> tuple[TrialState, RunResult]:
        state = TrialState(is_target)
        if setup:
            await _resolved(setup())
        return state, await _Application(state, agent, decide or _approve, input, run_options).finish()

    async def run_calmly() -> Histories:
        return (await play(lambda names: False))[0].histories

    files = FileCheck(run_calmly, varying)

    async def trial(is_target: Callable[[frozenset[str]], bool]) -> TrialState:
        __tracebackhide__ = True
        state, result = await play(is_target)
        if state.histories and not files.expected:
            files.expected = await run_calmly() if state.crash else state.histories
            if state.crash:  # The files that are expected must be the older ones, in case they hold a time.
                state, result = await play(is_target)
        await _run_check(state, check, result)
        if state.crash and (problem := await files.problem(state.histories)):
            raise AssertionError(_failure_report(state, problem))
        results[state.crash.name if state.crash else NO_CRASH] = result
        return state

    if only is not None:
        if not (await trial(lambda names: only in names)).crash and only != NO_CRASH:
            raise UsageError(f"The run never came to the boundary {only!r}. Leave out `only` to try all.")
        return CrashReport(results)

    await trial(lambda names: False)
    tried: set[str] = set()
    while crash := (await trial(lambda names: not tried.issuperset(names))).crash:
        tried.update(crash.all_names)
        if len(results) > MAX_CRASHES + 1:
            raise UsageError(f"The run has more than {MAX_CRASHES} boundaries. Test a shorter one.")
    return CrashReport(results)


def _approve(item: Pending) -> Decision | None:
    """If it matters who approves, the next person whom a rule would count does."""
    if item.kind != "approval" or not item.quorums:
        return Approve(item.id) if item.kind == "approval" else None
    for quorum in (each for each in item.quorums if not are_met((each,), item.votes)):
        made_up = (f"approver-{number}" for number in count(1))
        if by := next((x for x in quorum.who or made_up if quorum.admits(x) and x not in item.votes), None):
            return Approve(item.id, by=by)
    return None


class _Application:
    """Plays the user's application.

    It sends a request and decides what is pending. After a crash, it sends again whatever was not answered.
    """

    def __init__(
        self, state: TrialState, agent: Agents, decide: Decide, input: RunInput, options: dict[str, Any]
    ) -> None:
        self._state, self._agent, self._decide = state, agent, decide
        hints = ("run_id_hint", "dispatch_id_hint")
        if not any(options.get(hint) or getattr(input, hint, None) for hint in hints):
            options = {**options, "run_id_hint": "crash-test"}
        self._unanswered = input, options
        self._decisions: dict[tuple[str, tuple[str, ...]], Decision | None] = {}

    async def finish(self) -> RunResult:
        limit = asyncio.timeout(TRIAL_TIMEOUT_SECONDS)
        try:
            async with limit:
                while (result := await self._run_process()) is None:
                    pass
        except TimeoutError:
            if not limit.expired():
                raise
            problem = f"The trial took more than {TRIAL_TIMEOUT_SECONDS} seconds. Look for a tool that hangs."
            raise AssertionError(_failure_report(self._state, problem)) from None
        return result

    async def _run_process(self) -> RunResult | None:
        """Simulate one process from its start. Return None if it crashed."""
        agent = await _resolved(self._agent()) if callable(self._agent) else self._agent
        store = CrashingStore(self._state, on_death=lambda: serving.cancel())
        tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
        async with Runtime(agent, store=store, grace_seconds=0) as runtime:
            serving = asyncio.create_task(self._serve(runtime))
            try:
                await asyncio.wait([serving])
            finally:
                serving.cancel()
        await _wait_for_leftovers(tasks, threads)
        return None if store.is_dead else serving.result()

    async def _serve(self, runtime: Runtime) -> RunResult:
        while True:
            input, options = self._unanswered
            result = await runtime.run(input, **options)
            await runtime.drain()  # `agent.run` drains too, so that handlers are called.
            if (result := await runtime.result(result.run_id)).pending:
                decisions = [await self._decision(item) for item in result.pending]
                if made := [decision for decision in decisions if decision is not None]:
                    self._unanswered = RunRequest(result.thread, decisions=made), {}
                    continue
            if problems := await runtime.verify():
                raise AssertionError(
                    _failure_report(self._state, f"This is a bug in Stepwell. {problems[0]}")
                )
            if (state := self._state).has_files:
                state.histories = await read_histories(
                    runtime, result.thread, state.children, at_each_step=not state.crash
                )
            return result

    async def _decision(self, item: Pending) -> Decision | None:
        """An item that a vote has left open is asked about again."""
        if (key := (item.id, item.votes)) not in self._decisions:
            if len(self._decisions) >= MAX_DECISIONS:
                raise UsageError(f"The run asked for more than {MAX_DECISIONS} decisions. Leave one waiting.")
            self._decisions[key] = await _resolved(self._decide(item))
        decision = self._decisions[key]
        is_counted = decision and is_only_a_vote(item, decision) and decision.by in item.votes
        return None if is_counted else decision


async def _wait_for_leftovers(
    older_tasks: set[asyncio.Task[Any]], older_threads: set[threading.Thread]
) -> None:
    """Wait for the user's code that a closed runtime left running, so that it acts in no later trial."""
    while tasks := [task for task in asyncio.all_tasks() - older_tasks if _belongs_to_runtime(task)]:
        await asyncio.wait(tasks)
    for thread in set(threading.enumerate()) - older_threads:
        while thread.name == "stepwell-call" and thread.is_alive():
            await asyncio.sleep(0.001)


def _belongs_to_runtime(task: asyncio.Task[Any]) -> bool:
    # This leaves out the poller, which only sleeps, and the user's own tasks, which may never end.
    frame = getattr(task.get_coro(), "cr_frame", None)
    module: str = frame.f_globals.get("__name__", "") if frame else ""
    return module.startswith(("stepwell.runtime.drive.in_flight", "stepwell.runtime.performers"))


async def _resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def _run_check(state: TrialState, check: Callable[[RunResult], object], result: RunResult) -> None:
    __tracebackhide__ = True
    outcome = f"The run is {_outcome(result)}, and `check`"
    try:
        passed = await _resolved(check(result)) is not False
    except Exception as error:
        raise AssertionError(_failure_report(state, f"{outcome} raised {describe(error)}")) from error
    except BaseException as error:  # An error such as that of `pytest.fail` must keep its type.
        error.add_note(_failure_report(state, f"{outcome} did not return."))
        raise
    if not passed:
        raise AssertionError(_failure_report(state, f"{outcome} returned False."))


def _outcome(result: RunResult) -> str:
    items = ", ".join(f"{item.subject} ({item.kind})" for item in result.pending)
    return f"waiting on {items}" if items else result.status + (f" ({result.error})" if result.error else "")


def _failure_report(state: TrialState, problem: str) -> str:
    crash, timeline = state.crash, state.timeline
    if len(timeline) > MAX_TIMELINE_LINES:
        middle = next((index for index, line in enumerate(timeline) if line.startswith("--")), len(timeline))
        start = max(min(middle - MAX_TIMELINE_LINES // 2, len(timeline) - MAX_TIMELINE_LINES), 0)
        timeline = [
            f"(lines from {start + 1}, of {len(timeline)})",
            *timeline[start : start + MAX_TIMELINE_LINES],
        ]
    if crash:
        opening = f"The crash test failed at the boundary {crash.name!r}: {crash.meaning}."
    else:
        opening = "The crash test failed in a trial with no crash. Check the run itself, and `setup`."
    rerun = f"To run only this trial, add only={crash.name if crash else NO_CRASH!r}."
    return "\n".join([opening, problem, "What happened:", *(f"  {line}" for line in timeline), rerun])
