"""Sends a request, shows the run, asks for decisions, and says how it ended."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from stepwell.api.agent import AgentSpec
from stepwell.api.team import roster
from stepwell.cli.app import App
from stepwell.cli.display import escaping, prompts, wording
from stepwell.cli.display.live import Live
from stepwell.cli.display.terminal import STATUS_STYLES
from stepwell.cli.store_location import StoreLocation
from stepwell.errors import AlreadyDecided, UsageError
from stepwell.kernel.core.state import State
from stepwell.kernel.features.children import budgets
from stepwell.kernel.features.children.state import spent
from stepwell.kernel.features.workflows.state import nodes_of
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.runtime.runtime import Runtime
from stepwell.runtime.streams.accepted_text import AnswerFilter
from stepwell.runtime.streams.child_events import Event

EXIT_STATUS = {"completed": 0, "failed": 1, "cancelled": 1, "waiting": 3}
_LIMITS = {
    Reason.STEP_LIMIT: "steps",
    Reason.TOKEN_LIMIT: "tokens",
    Reason.COST_LIMIT: "cost",
    Reason.TIME_LIMIT: "seconds",
    Reason.REPEAT_LIMIT: "repeats",
    Reason.NODE_LIMIT: "nodes",
}


class Driver:
    def __init__(
        self,
        place: StoreLocation,
        app: App,
        agent: AgentSpec,
        thread: str,
        verb: str = "run",
        **options: object,
    ) -> None:
        """`verb` and `options` are those of the command that resumes the thread."""
        self._place, self._app, self._thread = place, app, thread
        self._terminal, self._hints = place.terminal, place.hints
        self._terminal.thread, self._is_workflow = thread, agent.graph is not None
        self._answers = AnswerFilter(roster(app.agents), agent.name)
        self._shown: set[str] = set()
        """The pending items that the person has seen, at a prompt."""
        self.resume_command = place.hints.command(verb, app.spec, thread=thread, **options)
        place.loop.farewell = (
            f"The thread is saved. Resume it with:\n  {self.resume_command}\n"
            if place.is_durable
            else "The store was in memory, so the thread is gone.\n"
        )

    def send(self, request: RunRequest) -> list[RunResult]:
        """The request's result. A decision also lets queued requests run, and then the last one's follows."""

        async def work(runtime: Runtime) -> list[RunResult]:
            live = Live(self._terminal, self._answers, is_workflow=self._is_workflow)
            for decision in request.decisions:
                live.expect(await self._place.item(decision.id), decision)
            results = [await _watch(live, runtime.stream(request, children=True))]
            if request.decisions and live.cursor and results[0].status != "waiting":
                latest = await self._place.latest_run(self._thread)
                if latest and latest.id != results[0].run_id:
                    self._say_status(results[0])
                    rest = runtime.events(self._thread, after=live.cursor, children=True)
                    results.append(await _watch(live, rest))
            await runtime.drain()  # Closing would cut off the agent's handlers.
            return results

        return self._place.do(work, self._app.agents)

    def converse(self, request: RunRequest, by: str | None) -> RunResult:
        """`send`, and on a terminal, ask about each item that the run then waits for."""
        result = self.send(request)[-1]
        while self._terminal.can_ask and (items := [x for x in result.pending if x.id not in self._shown]):
            self._shown.add(items[0].id)
            if decision := prompts.decide(self._terminal, items[0], by):
                try:
                    result = self.send(RunRequest(self._thread, decisions=[decision]))[-1]
                except AlreadyDecided as error:
                    self._terminal.err.line((str(error), "yellow"))
                    result = self.send(RunRequest(self._thread))[-1]
                except UsageError as error:
                    self._terminal.err.line((str(error), "red"))
                    self._shown.remove(items[0].id)
        return result

    def report(self, result: RunResult) -> None:
        """How the run stands, and what to do next."""
        terminal = self._terminal
        for item in result.pending:
            if item.id not in self._shown:
                prompts.show_item(terminal.err, item)
        self._say_status(result)
        if not self._place.is_durable:
            if result.status == "waiting":
                terminal.err.line(
                    "The store is in memory, so nothing can resume this run. Give --store a file."
                )
        elif result.status == "waiting":
            self._suggest_while_waiting(result)
        elif result.reason is Reason.NODE_FAILED:
            again = self._hints.run(thread=self._thread, retry_failed=True)
            terminal.suggest("Run again only what did not complete, with:", again)
        elif result.status == "failed" and result.reason not in (Reason.REJECTED, Reason.INVALID_INPUT):
            higher = _higher_limit(self._place.do(lambda _: self._place.state(self._thread)), result)
            more = ", with as many attempts again" if result.reason is Reason.MILESTONE_FAILED else " with"
            terminal.suggest(f"Continue it{more}:", self._hints.run(continue_=result.run_id, **higher))

    def _suggest_while_waiting(self, result: RunResult) -> None:
        terminal = self._terminal
        if result.pending:
            commands = [command for item in result.pending for command in self._hints.decisions(item)]
            terminal.suggest("Decide with:", *commands)
        if result.awaited:
            terminal.suggest("It waits for a signal. Send it with:", *self._hints.signals(result.awaited))
        elif not result.pending:
            when = f" at {escaping.local_time(result.resume_at)}" if result.resume_at else ""
            worker = self._hints.command("worker", self._app.spec)
            terminal.suggest(f"It can go on{when}, with either of:", self.resume_command, worker)

    def conclude(self, result: RunResult) -> int:
        """The JSON document, if one is wanted, and the exit status."""
        if self._terminal.wants_json:
            self._terminal.document(**result_fields(result))
        return EXIT_STATUS[result.status]

    def _say_status(self, result: RunResult) -> None:
        status = wording.status(result.status, result.reason).capitalize()
        self._terminal.err.line(
            (status, STATUS_STYLES[result.status]),
            (f": thread {escaping.exact(result.thread)}, {wording.tokens(result.usage)}", "dim"),
        )
        if result.error:
            self._terminal.err.paragraph(result.error, indent=2)
        for x in result.unknown_calls:
            said = f"{escaping.exact(x.tool)} may or may not have acted, in thread {escaping.exact(x.thread)}"
            self._terminal.err.line((f"  Unknown outcome: {said}", "yellow"))


def result_fields(result: RunResult) -> dict[str, object]:
    return {name: value for name, value in result.to_dict().items() if name != "type"}


async def _watch(live: Live, events: AsyncGenerator[Event, None]) -> RunResult:
    try:
        async with aclosing(events):
            async for event in events:
                live.show(event)
    finally:
        live.end_text()
    assert isinstance(event, RunResult)  # Both kinds of stream end with one.
    return event


def _higher_limit(state: State, result: RunResult) -> dict[str, object]:
    """The option that doubles the limit which the run met, if it met one. For nodes, it covers the maps."""
    if not (result.reason and (name := _LIMITS.get(result.reason)) and (run := state.last)):
        return {}
    # A run has limits of its own, and a tree has larger ones. What was used tells which it met.
    limit = getattr(state.profile.limits, name, None) or getattr(budgets.tree_limits(state, run), name)
    items = sum(
        len(at.over) for at in nodes_of(run).values() if at.node.kind == "map" and isinstance(at.over, list)
    )
    used = {"steps": spent(run).steps, "tokens": spent(run).tokens, "nodes": items}.get(name, 0)
    return {f"max_{name}": 2 * max(limit, used)} if limit else {}
