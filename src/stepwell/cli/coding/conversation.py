"""A conversation with the coding agent about one folder: its turns, and the commands between them."""

import re
import signal
from collections.abc import Callable
from contextlib import aclosing

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.cli import chat_input, options, rewinding
from stepwell.cli.app import App
from stepwell.cli.coding.project import Last, Project
from stepwell.cli.display import diffs, escaping
from stepwell.cli.driver import EXIT_STATUS, Driver, result_fields
from stepwell.cli.invocation import Invocation
from stepwell.cli.loop import Interrupted
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import RunResult
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import ThreadView, status
from stepwell.workspace import ApplyConflict, Files, OverLimit
from stepwell.workspace.comparing import Comparison

MAX_TURN_DIFF_LINES = 200
_HELP = """\
/diff        Show all that has changed since the thread began
/apply       Write those changes into your folder
/rewind [N]  Take the conversation and the files back to before your Nth last message
/new         Start afresh, from your folder as it is now
/file PATH   Send a file with your next message
/exit        Leave. So does Ctrl-D. Ctrl-C stops a turn."""


class Conversation:
    def __init__(
        self,
        cli: Invocation,
        project: Project,
        make_agent: Callable[[], AgentSpec],
        choices: Last,
        command: Callable[..., str],
    ) -> None:
        """`command` gives the command line that comes back here, with any further options."""
        self._cli, self._terminal, self._project = cli, cli.terminal, project
        self._make_agent, self._choices, self._command = make_agent, choices, command
        self._told_of: list[str] = []
        """The files that the person already knows to be newer in the folder."""

    def open(self, thread: str | None) -> None:
        """Go on with this thread, or with a new one. The agent is made anew, which reads AGENTS.md again."""
        agent, thread = self._make_agent(), thread or self._cli.location.new_thread_id()
        app, view = App("stepwell code", [agent], is_ordered=True), self._find(thread)
        if view and (view.info.root or view.info.agent not in (None, agent.name)):
            raise UsageError(f"Thread {thread!r} is not one of `stepwell code`. Give another, or --new.")
        self._thread, self._told_of = thread, []
        self._comparison = Comparison(self._project.folder, agent.workspace, self._cli.location.path)
        self._driver = Driver(self._cli, app, agent, thread)
        self._set_farewell(self._command(), is_saved=view is not None)
        if self._cli.location.is_durable:
            self._project.remember(replace(self._choices, thread=thread))

    def _find(self, thread: str) -> ThreadView | None:
        return self._cli.do(lambda runtime: runtime.queries.find_thread(thread))

    def is_unfinished(self, thread: str) -> bool:
        return bool((view := self._find(thread)) and (view.mail or status.has_unfinished_run(view)))

    def was_cut_off_at(self, thread: str, prompt: str) -> bool:
        """Whether the thread's last message is this one, and its run has not ended."""
        if not self.is_unfinished(thread):
            return False
        last = self._cli.do(lambda runtime: runtime.queries.exchanges(thread))[-1]
        return [message.text for message in last.request.turns] == [prompt]

    # The two forms of the command.

    def chat(self) -> int:
        self._say(f"Thread {self._thread}. Your folder changes only when you say /apply. See /help.")
        self._terminal.keep_pastes_whole()
        last = self._finish_what_was_cut_off()
        if not (last and last.status == "waiting"):
            self._warn_if_the_folder_changed()
            for message in chat_input.messages(self._terminal, [], self._handle):
                self._warn_if_the_folder_changed()
                if (last := self._turn(RunRequest(self._thread, [message]))).status == "waiting":
                    break
        if self._cli.location.is_durable and self._find(self._thread):
            self._offer_to_apply()
            self._terminal.suggest("Come back with:", self._command())
        if last is None or (self._terminal.can_ask and last.status != "waiting"):
            return 0  # A person has seen how each turn ended, and has chosen to leave.
        return EXIT_STATUS[last.status]

    def once(self, prompt: str | None, *, applies: bool) -> int:
        """With no prompt, it only finishes what was cut off. Only the work of a completed run is applied."""
        is_repeated = prompt is not None and self.was_cut_off_at(self._thread, prompt)
        result = self._finish_what_was_cut_off()
        self._warn_if_the_folder_changed()
        if prompt is not None and not is_repeated and not (result and result.status == "waiting"):
            result = self._turn(RunRequest(self._thread, prompt))
        exit_status = EXIT_STATUS[result.status] if result else 0
        applied: list[str] | None = None
        conflicts: list[str] = []
        if result and result.status == "completed":
            self._driver.summarise(result)
        if applies and not exit_status:
            try:
                applied = self._apply()
            except ApplyConflict as conflict:
                self._explain(conflict)
                conflicts, exit_status = conflict.paths, 1
        elif self._cli.location.is_durable:
            self._offer_to_apply()
        if self._terminal.wants_json:
            files = self._files()
            self._terminal.document(
                **(result_fields(result) if result else {"thread": self._thread}),
                changes=files.changes() if files else {},
                applied=applied,
                conflicts=conflicts,
            )
        return exit_status

    # Turns.

    def _finish_what_was_cut_off(self) -> RunResult | None:
        if not self.is_unfinished(self._thread):
            return None
        self._say("The last turn had not ended, so it goes on now.")
        return self._turn(RunRequest(self._thread))

    def _turn(self, request: RunRequest) -> RunResult:
        # On a terminal, Ctrl-C stops only the turn, so there is nothing to come back to.
        self._set_farewell(None if self._terminal.can_ask else self._command(thread=self._thread))
        by = options.who(None)
        try:
            result = self._driver.converse(replace(request, _senders=(by,) if by else ()), by)
        except Interrupted as interruption:
            if not (self._terminal.can_ask and interruption.exit_status == 128 + signal.SIGINT):
                raise
            # A person who stops a turn does not want the next start to go on with it.
            self._cli.loop.carry_on()
            if (cancelled := self._cli.do(self._cancel)) is None:
                raise
            result = cancelled
        self._set_farewell(self._command())
        self._cli.do(lambda runtime: self._show_changes(runtime, result.run_id))
        if result.status != "completed":
            self._driver.summarise(result)
        if result.status == "waiting":
            self._terminal.suggest("Decide on a terminal, with:", self._command(thread=self._thread))
        elif result.status == "failed":
            self._driver.suggest_budget(result)
            self._say("What it has done so far is kept. Another message goes on from there.")
        return result

    async def _cancel(self, runtime: EdgeRuntime) -> RunResult | None:
        if await runtime.queries.find_thread(self._thread) is None:
            return None
        return await runtime.cancel(self._thread, by=options.who(None))

    async def _show_changes(self, runtime: EdgeRuntime, run_id: str) -> None:
        run = await runtime.queries.run(run_id)
        view, start = await runtime.queries.thread_of(run), run.accepted_seq
        async with aclosing(runtime.queries.records(view, start, start)) as records:
            cursor = await anext((record.cursor async for record in records), None)
        try:
            before, now = await runtime.files(self._thread, cursor), await runtime.files(self._thread)
        except NotFound:
            return  # The run ended before the folder had been read.
        if changes := now.changes(before):
            self._terminal.err.line()
            left_out = diffs.show(self._terminal.err, await now.diff(before), MAX_TURN_DIFF_LINES)
            more = f" The diff has {escaping.count(left_out, 'more line')}: see /diff." if left_out else ""
            self._say(f"In this turn: {diffs.summary(changes)}.{more}")
        else:  # A model may say that it has made a change that it has not.
            self._say("In this turn: no file changed.")

    # The folder.

    def _files(self) -> Files | None:
        try:
            return self._cli.do(lambda runtime: runtime.files(self._thread))
        except NotFound:
            return None

    def _unapplied(self) -> list[str]:
        files = self._files()
        return self._comparison.unapplied(files) if files else []

    def _offer_to_apply(self) -> None:
        if paths := self._unapplied():
            self._terminal.suggest(
                f"Not in your folder yet: {diffs.some_of(paths)}. Read the changes, or apply them, with:",
                self._cli.hints.command("diff", self._thread),
                self._command(thread=self._thread, apply=True),
            )

    def _warn_if_the_folder_changed(self) -> None:
        try:
            newer = self._comparison.newer(self._files())
        except (OSError, OverLimit) as error:
            self._say(f"Your folder could not be checked for changes: {error}", "yellow")
            return
        if set(newer) - set(self._told_of):
            self._say(
                f"Your folder has changed since this thread copied it: {diffs.some_of(newer)}.", "yellow"
            )
            self._say(
                "The agent does not see that. To work on the folder as it is now, /apply and then /new."
            )
        self._told_of = newer

    def _apply(self) -> list[str]:
        async def work(runtime: EdgeRuntime) -> list[str]:
            return await (await runtime.files(self._thread)).apply(self._project.folder)

        applied = self._cli.do(work) if self._files() else []
        if applied:
            self._say(f"Applied {escaping.count(len(applied), 'file')}: {diffs.some_of(applied)}.", "green")
        else:
            self._say("There is nothing to apply.")
        return applied

    def _explain(self, conflict: ApplyConflict) -> None:
        self._say(
            f"Nothing was written, since you have changed these too: {', '.join(conflict.paths)}.", "red"
        )
        self._terminal.suggest(
            "Set your changes to them aside, as with `git stash`, and apply again. Or merge by hand from:",
            self._cli.hints.command("diff", self._thread),
        )

    # The commands between turns.

    def _handle(self, word: str, rest: str) -> bool:
        """A message may start with a path, such as /usr/bin/env, but not with what looks like a command."""
        if not re.fullmatch(r"/[a-z]+", word):
            return False
        if not self._terminal.can_ask:  # Lines from a pipe may be anyone's.
            raise UsageError(f"{word} works only on a terminal. In a script, use --prompt and --apply.")
        try:
            match word, rest:
                case "/diff", "":
                    self._show_diff()
                case "/apply", "":
                    self._apply()
                case "/rewind", _:
                    self._rewind(rest)
                case "/new", "":
                    self._start_afresh()
                case _:
                    self._terminal.err.line(_HELP)
        except ApplyConflict as conflict:
            self._explain(conflict)
        except UsageError as error:
            self._say(str(error), "red")
        return True

    def _show_diff(self) -> None:
        async def work(runtime: EdgeRuntime) -> str:
            return await (await runtime.files(self._thread)).diff()

        if (files := self._files()) and (changes := files.changes()):
            diffs.show(self._terminal.out, self._cli.do(work))
            self._say(f"Since the thread began: {diffs.summary(changes)}.")
        else:
            self._say("No file has changed.")

    def _rewind(self, back: str) -> None:
        if not (self._find(self._thread) and (found := rewinding.points(self._cli, self._thread))):
            raise UsageError("There is no message to go back to.")
        if not back:
            rewinding.show(self._terminal.err, found)
            answer = self._terminal.ask("Go back to before which one? (Enter stays here) ") or ""
            if not (back := answer.strip()):
                return
        if not re.fullmatch(r"[1-9][0-9]{0,8}", back):
            raise UsageError("Give the number of a message: 1 is your last.")
        left, point = self._thread, rewinding.point(self._cli, self._thread, int(back))
        self.open(self._cli.do(lambda runtime: runtime.fork(point.thread, at=point.cursor)))
        self._say(f"Back to {rewinding.before(point)}. Undo that with --thread {left}.")
        if paths := self._unapplied():
            self._say(f"Your folder is as it was. /apply brings these to that point: {diffs.some_of(paths)}.")

    def _start_afresh(self) -> None:
        left, paths = self._thread, self._unapplied()
        self.open(None)
        self._say(f"The new thread {self._thread} starts from your folder as it is at your next message.")
        if paths:
            self._terminal.suggest(
                f"The last thread has changes that were not applied: {diffs.some_of(paths)}. Go back with:",
                self._command(thread=left),
            )

    def _set_farewell(self, command: str | None, *, is_saved: bool = True) -> None:
        """What is said if a signal comes."""
        way_back = f" Come back with:\n  {command}" if command else ""
        is_saved = is_saved and self._cli.location.is_durable
        self._cli.loop.farewell = f"The thread is saved.{way_back}\n" if is_saved else ""

    def _say(self, text: str, style: str = "dim") -> None:
        self._terminal.err.line((escaping.exact(text), style))
