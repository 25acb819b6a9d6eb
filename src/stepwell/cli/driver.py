"""Sends a request, shows the run, asks for decisions, and says how it ended."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from stepwell.api.agent import AgentSpec
from stepwell.api.team import roster
from stepwell.cli import budget_remedy
from stepwell.cli.app import App
from stepwell.cli.display import escaping, prompts, wording
from stepwell.cli.display.live import Live
from stepwell.cli.display.terminal import STATUS_STYLES, showing_results
from stepwell.cli.invocation import Invocation
from stepwell.errors import AlreadyDecided, UsageError
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.pending import Approve, Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import votes
from stepwell.runtime.streams.presentation.accepted_text import AcceptedText
from stepwell.runtime.streams.presentation.presenter import Presenter
from stepwell.runtime.streams.presentation.updates import End, Update

EXIT_STATUS = {"completed": 0, "failed": 1, "cancelled": 1, "waiting": 3}


class Driver:
    def __init__(
        self,
        cli: Invocation,
        app: App,
        agent: AgentSpec,
        thread: str,
        verb: str = "run",
        **options: object,
    ) -> None:
        """`verb` and `options` are those of the command that resumes the thread."""
        self._cli, self._app, self._thread = cli, app, thread
        self._terminal, self._hints = cli.terminal, cli.hints
        self._terminal.thread, self._is_workflow = thread, agent.graph is not None
        self.agents, self._agent = app.agents, agent.name
        self._text = AcceptedText(roster(app.agents), agent.name)
        """It outlives each stream, since an answer may be held while a person decides."""
        self._shown: dict[str, tuple[str, ...]] = {}
        """The pending items that the person has seen at a prompt, each with the votes that it had then."""
        self._is_waiting = False
        self.resume_command = cli.hints.command(verb, app.spec, thread=thread, **options)
        cli.loop.farewell = (
            f"The thread is saved. Resume it with:\n  {self.resume_command}\n"
            if cli.location.is_durable
            else "The store was in memory, so the thread is gone.\n"
        )

    def send(self, request: RunRequest) -> list[RunResult]:
        """The request's result. A decision also lets queued requests run, and then the last one's follows."""

        async def work(runtime: EdgeRuntime) -> list[RunResult]:
            # An aside must not make the stream of the waiting run forget the answer that it holds.
            is_apart = request.on_busy == "aside" and request.has_task and self._is_waiting
            text = AcceptedText(roster(self._app.agents), self._agent) if is_apart else self._text
            live, presenter = Live(self._terminal, is_workflow=self._is_workflow), Presenter(text)
            for decision in request.decisions:
                presenter.expect(await runtime.pending_item(decision.id), decision)
            end = await _watch(live, presenter.stream(runtime.stream(request, children=True)))
            results = [end.result]
            if request.decisions and end.cursor and end.result.status != "waiting":
                latest = await runtime.queries.latest_run(await runtime.queries.thread(self._thread))
                if latest and latest.id != end.result.run_id:
                    self._say_status(end.result)
                    rest = runtime.events(self._thread, after=end.cursor, children=True)
                    results.append((await _watch(live, presenter.stream(rest))).result)
            self._is_waiting = is_apart or results[-1].status == "waiting"
            await runtime.drain()  # Closing would cut off the agent's handlers.
            return results

        with showing_results():
            return self._cli.do(work, self._app.agents)

    def follow(self, cursor: str | None) -> RunResult:
        """Show what the thread has done since this cursor, and take it on until it ends or waits."""

        async def work(runtime: EdgeRuntime) -> RunResult:
            events = runtime.events(self._thread, after=cursor, children=True)
            live = Live(self._terminal, is_workflow=self._is_workflow)
            end = await _watch(live, Presenter(self._text).stream(events))
            await runtime.drain()
            return end.result

        with showing_results():
            return self._cli.do(work, self.agents)

    def converse(self, request: RunRequest, by: str | None) -> RunResult:
        return self.ask(self.send(request)[-1], by)

    def ask(self, result: RunResult, by: str | None) -> RunResult:
        """On a terminal, ask about each item that the run waits for from this person."""
        while self._terminal.can_ask and (item := self._next_to_ask(result, by)):
            self._shown[item.id] = item.votes
            if decision := prompts.decide(self._terminal, item, by):
                try:
                    result = self.send(RunRequest(self._thread, decisions=[decision]))[-1]
                    if isinstance(decision, Approve) and decision.always:
                        announce_grant(self._cli, item)
                except AlreadyDecided as error:
                    self._terminal.err.line((str(error), "yellow"))
                    result = self.send(RunRequest(self._thread))[-1]
                except UsageError as error:
                    self._terminal.err.line((str(error), "red"))
                    del self._shown[item.id]
        return result

    def _next_to_ask(self, result: RunResult, by: str | None) -> Pending | None:
        return next((x for x in result.pending if x.id not in self._shown and votes.is_for(x, by)), None)

    def forget_what_was_put_off(self) -> None:
        self._shown.clear()

    def is_aside(self, result: RunResult) -> bool:
        return self._cli.run(result.run_id).thread != result.thread

    def summarise(self, result: RunResult) -> None:
        """Say the run's status, after any items of it that the person has not seen as they are now."""
        for item in result.pending:
            if self._shown.get(item.id) != item.votes:
                prompts.show_item(self._terminal.err, item)
        self._say_status(result)

    def report_aside(self, result: RunResult) -> None:
        """An aside cannot be continued, so that is not suggested."""
        if result.status == "completed":
            self._terminal.err.line(
                ("That was answered on the side, and the thread's run is untouched.", "dim")
            )
        else:
            self._say_status(result)
            self.suggest_budget(result)

    def suggest_budget(self, result: RunResult) -> None:
        if result.reason is Reason.BUDGET_LIMIT:
            self._cli.do(lambda runtime: budget_remedy.suggest(self._cli, runtime, self._thread))

    def report(self, result: RunResult) -> None:
        """Say the run's status, and what to do next."""
        terminal = self._terminal
        self.summarise(result)
        if not self._cli.location.is_durable:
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
            self.suggest_budget(result)
            limit = self._cli.do(lambda runtime: runtime.queries.reached_limit(result))
            higher = {f"max_{limit.name}": 2 * limit.amount} if limit else {}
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
        """Print the JSON document, if one is wanted, and return the exit status."""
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


def announce_grant(cli: Invocation, item: Pending) -> Grant | None:
    """Say what was granted on this item, if anything, and how to take that back."""
    found = cli.do(lambda runtime: runtime.grants(item.root))
    grant = next((grant for grant in found if grant.id == item.id), None)
    if grant:
        revoke = cli.hints.command("revoke", grant.id)
        cli.terminal.suggest(f"Allowed from now on: {wording.grant(grant)}. End that with:", revoke)
    return grant


def result_fields(result: RunResult) -> dict[str, object]:
    return {name: value for name, value in result.to_dict().items() if name != "type"}


async def _watch(live: Live, updates: AsyncGenerator[Update, None]) -> End:
    try:
        async with aclosing(updates):
            async for update in updates:
                live.show(update)
    finally:
        live.end_text()
    assert isinstance(update, End)  # Both kinds of stream end with a result.
    return update
