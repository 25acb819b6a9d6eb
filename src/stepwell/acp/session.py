"""A session is one thread. In each turn the editor is shown all that happens until the thread is at rest."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from acp import RequestError
from acp import schema as s

from stepwell.acp import applying, folders, markdown, prompts
from stepwell.acp.asking import Asker, Undecided, takes_words
from stepwell.acp.cards import Cards, Tools
from stepwell.acp.editor import Editor
from stepwell.acp.folders import Folders
from stepwell.acp.transcript import Transcript
from stepwell.api.agent import AgentSpec
from stepwell.api.team import roster
from stepwell.errors import AlreadyDecided, NotFound, StepwellError, UsageError
from stepwell.kernel.format.pending import Approve, Decision, Deny, Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import votes
from stepwell.runtime.queries.status import has_unfinished_run, is_undoing
from stepwell.runtime.streams.presentation import updates as u

OWNER = "acp"
"""This owns every thread made here, so that an editor does not reach the store's other threads."""
_POLL_SECONDS = 0.5
_COMMANDS = {
    "diff": "Show all that the agent has changed in its copy of the files",
    "apply": "Write the agent's changes to the folder that its files were copied from",
    "continue": "Go on with a run that waits",
    "decline": "Give no answer to the question that was asked",
}
_STOP_REASONS: dict[Reason | None, s.StopReason] = {
    Reason.ANSWER: "end_turn",
    Reason.REFUSAL: "refusal",
    **dict.fromkeys((Reason.TOKEN_LIMIT, Reason.OUTPUT_LIMIT, Reason.CONTEXT_LIMIT), "max_tokens"),
    **dict.fromkeys((Reason.STEP_LIMIT, Reason.REPEAT_LIMIT), "max_turn_requests"),
    **dict.fromkeys((Reason.CANCELLED, Reason.INTERRUPTED), "cancelled"),
}


@dataclass(eq=False)
class _Turn:
    gives_way: asyncio.Event = field(default_factory=asyncio.Event)
    """Once this is set, the turn waits for no person: it was cancelled, or another prompt has come."""
    is_cancelled: bool = False
    run_id: str | None = None
    """The run whose end is the turn's."""
    aside_id: str | None = None
    """The run that answers the turn's message on the side."""


class Session:
    def __init__(
        self, runtime: EdgeRuntime, editor: Editor, agent: AgentSpec, places: Folders, by: str | None
    ) -> None:
        self._runtime, self._editor, self._agent, self._thread = runtime, editor, agent, editor.thread
        self._cards = Cards(runtime, editor, Tools(roster([agent]).values()), places)
        self._transcript = Transcript(runtime, editor, self._cards)
        self._asker, self._presenter = Asker(editor, self._cards, by), runtime.presenter(agent.name)
        self._has_workspace = bool(folders.workspace_sources(agent, places.cwd))
        self._commands = [x for x in _COMMANDS if self._has_workspace or x not in ("diff", "apply")]
        self._turns: list[_Turn] = []
        self._taking_a_turn, self._sending = asyncio.Lock(), asyncio.Lock()
        self._told_of: tuple[Pending, ...] = ()
        """The items that the person has been told are for others to decide."""
        self._question: Pending | None = None
        """The item that the next message answers."""
        self.warnings: list[str] = []
        """The person is told these at the next prompt."""
        if places.source and not folders.is_same(places.source, places.cwd):
            self.warnings.append(
                f"The agent works on a copy of {markdown.span(places.source)}, and `/apply` writes there. "
                f"This session's folder is {markdown.span(places.cwd)}."
            )

    async def offer_commands(self) -> None:
        hint = s.UnstructuredCommandInput(hint="another folder (optional)")
        inputs = {"apply": s.AvailableCommandInput(hint)}
        offered = [
            s.AvailableCommand(name=name, description=_COMMANDS[name], input=inputs.get(name))
            for name in self._commands
        ]
        await self._editor.send(s.AvailableCommandsUpdate(available_commands=offered))

    async def replay(self) -> None:
        """Show the thread's history. Nothing is run."""
        exchanges = await self._runtime.queries.exchanges(self._thread)
        self._transcript.dropped = {id for each in exchanges if each.is_dropped for id in each.run_ids}
        for exchange in exchanges:
            if exchange.run_ids:
                break
            for message in exchange.request.turns:  # A fork begins with the conversation of its original.
                await self._transcript.show_message(message)
        stored = self._runtime.events(self._thread, follow=False, children=True)
        await self._show(self._presenter.stream(stored))
        await self._transcript.conclude()
        self._transcript.has_changed_files = False
        # The editor may send the answer as soon as it has loaded, so this cannot be left to `take_up`.
        pending = await self._runtime.pending(self._thread)
        if (item := self._next_to_ask(pending)) and self._asker.needs_a_message(item):
            await self._ask_in_words(item)

    async def take_up(self) -> None:
        """Finish what was cut off, and ask again for what is pending, unless a prompt is doing that."""
        if await self._is_unfinished() and not (self._turns or self._question):
            self._turns.append(turn := _Turn())
            await self._take(turn, None)

    def take_turn(self, blocks: Sequence[prompts.Block]) -> Coroutine[Any, Any, s.StopReason]:
        """It is not `async`, so that a cancel which comes right after the prompt finds the turn."""
        for earlier in self._turns:
            earlier.gives_way.set()
        self._turns.append(turn := _Turn())
        return self._answer(turn, blocks)

    async def leave(self) -> None:
        """Stop asking, and return when no turn is under way."""
        for turn in self._turns:
            turn.gives_way.set()
        async with self._taking_a_turn:
            pass

    async def cancel(self) -> None:
        for turn in (turns := list(self._turns)):
            turn.is_cancelled = True
            turn.gives_way.set()
        runtime, reason = self._runtime, "The editor cancelled it."
        async with self._sending:
            # To stop an answer on the side is not to withdraw what others are deciding.
            asides = [turn.aside_id for turn in turns if turn.aside_id]
            for run_id in asides:
                await runtime.cancel(run_id=run_id, reason=reason, by=self._asker.by)
            if asides or (turns and await self._still_waits_for_others()):
                return
            with suppress(NotFound):  # No prompt has made the thread yet.
                # The queued runs go first, or each would start as the one before it stopped.
                for run in await runtime.runs(thread=self._thread, status="queued"):
                    await runtime.cancel(run_id=run.id, reason=reason, by=self._asker.by)
                await runtime.cancel(self._thread, reason=reason, by=self._asker.by)

    async def _take(self, turn: _Turn, blocks: Sequence[prompts.Block] | None) -> RunResult | None:
        try:
            async with self._taking_a_turn:
                if blocks is not None:
                    while self.warnings:
                        await self._editor.say(self.warnings.pop(0))
                    await self._begin(turn, blocks)
                return await self._see_through(turn)
        finally:
            self._turns.remove(turn)

    async def _answer(self, turn: _Turn, blocks: Sequence[prompts.Block]) -> s.StopReason:
        try:
            result = await self._take(turn, blocks)
        except StepwellError as error:
            if not turn.is_cancelled:
                raise
            await self._editor.say(markdown.block(str(error)))  # A cancelled prompt must not get an error.
            return "cancelled"
        if turn.is_cancelled:
            return "cancelled"
        if result and result.reason not in _STOP_REASONS:
            raise RequestError(-32603, result.error or "The run failed.", {"reason": result.reason})
        return _STOP_REASONS[result.reason] if result else "end_turn"

    async def _begin(self, turn: _Turn, blocks: Sequence[prompts.Block]) -> None:
        opening = blocks[0].text if blocks and isinstance(blocks[0], s.TextContentBlock) else ""
        word, *rest = opening.strip().split(maxsplit=1) or [""]
        question = self._question if self._question and await self._is_open(self._question) else None
        if word.startswith("/") and word[1:] in self._commands:
            if len(blocks) > 1 or (rest and word != "/apply"):
                raise UsageError(f"Nothing was done. Send {word} in a message of its own.")
            await self._command(turn, word[1:], "".join(rest), question)
        elif question is None:
            await self._send_message(turn, blocks)
        elif len(blocks) == 1 and opening.strip():
            await self._decide(turn, self._asker.answer(question, opening))
        else:
            raise UsageError("A question is waiting, and its answer must be text alone. Or send /decline.")

    async def _command(self, turn: _Turn, name: str, argument: str, question: Pending | None) -> None:
        if name == "diff":
            await applying.show_diff(self._runtime, self._editor, self._cards.folders)
        elif name == "apply":
            await applying.apply(self._runtime, self._editor, self._cards.folders, argument)
        elif name == "decline" and question:
            await self._decide(turn, Deny(question.id, by=self._asker.by))
        elif name == "continue" and await self._is_unfinished():
            self._told_of = ()
            await self._send(turn, RunRequest(self._thread))  # An agent that did not load is tried again.
        else:
            await self._editor.say(f"There is nothing to {name}.")

    async def _send_message(self, turn: _Turn, blocks: Sequence[prompts.Block]) -> None:
        view, places = await self._runtime.queries.find_thread(self._thread), self._cards.folders
        is_workflow = self._agent.graph is not None
        message = await asyncio.to_thread(prompts.as_message, blocks, places.source, is_workflow=is_workflow)
        if not message.parts:
            raise UsageError("The prompt is empty. Send a message.")
        request = RunRequest(
            self._thread,
            [message],
            agent_id=None if view else self._agent.name,  # Whoever it was handed over to keeps it.
            owner=OWNER,
            adapter=folders.ADAPTER,
            metadata=places.metadata,
            _senders=(self._asker.by,) if self._asker.by else (),
        )
        agent = roster([self._agent]).get((view and view.info.agent) or "", self._agent)
        is_aside = bool(view and not is_workflow and votes.are_for_others(view.pending, self._asker.by))
        request = request.with_on_busy("aside") if is_aside else agent.with_text_as_input(request)
        async with self._sending:  # So a cancel comes before the request, or knows which run to stop.
            if turn.is_cancelled:
                return
            self._transcript.typed_here.add(run_id := await self._runtime.start(request))
            if is_aside and (await self._runtime.queries.run(run_id)).thread != self._thread:
                turn.aside_id = run_id
            else:
                turn.run_id = run_id
        if turn.aside_id:
            await self._show_aside(turn.aside_id)

    async def _show_aside(self, run_id: str) -> None:
        """It has a transcript of its own, since the thread's is in the middle of the waiting run."""
        runtime = self._runtime
        transcript = Transcript(runtime, self._editor, self._cards, prefix=f"{run_id}-")
        transcript.typed_here.add(run_id)
        async with aclosing(runtime.presenter(None).stream(runtime.follow(run_id))) as updates:
            async for update in updates:
                await transcript.show(update)
        await transcript.conclude(run_id)

    async def _send(self, turn: _Turn, request: RunRequest) -> str | None:
        """The lock puts a cancel wholly before the request, or after it is stored."""
        async with self._sending:
            return None if turn.is_cancelled else await self._runtime.start(request)

    async def _decide(self, turn: _Turn, decision: Decision) -> None:
        try:
            run_id = await self._send(turn, RunRequest(self._thread, decisions=[decision]))
            turn.run_id = turn.run_id or run_id
            if run_id and isinstance(decision, Approve) and decision.always:
                await self._editor.say(f"{markdown.span(f'stepwell revoke {decision.id}')} takes that back.")
        except AlreadyDecided as error:
            await self._editor.say(markdown.block(str(error)))

    async def _see_through(self, turn: _Turn) -> RunResult | None:
        """Follow the thread and ask about what it waits for. Returns the turn's result, if its run ended."""
        self._question = None
        if await self._runtime.queries.find_thread(self._thread) is None:
            return None
        while (result := await self._follow()) and result.status == "waiting":
            if turn.is_cancelled:
                async with self._sending:  # The cancel holds this until the run has stopped.
                    pass
                await self._follow()
                if is_undoing(await self._runtime.queries.thread(self._thread)):
                    await self._editor.say("Undoing the workflow has to wait. Send `/continue` to go on.")
                break
            turn.run_id = turn.run_id or result.run_id
            if turn.gives_way.is_set() or not await self._get_a_decision(turn, result):
                break
        await self._transcript.conclude()
        ended = await self._transcript.conclude(turn.run_id) if turn.run_id else None
        if self._transcript.has_changed_files and self._has_workspace and not await self._is_unfinished():
            self._transcript.has_changed_files = False
            await self._editor.say("Only the agent's copy has changed. Send `/diff` to look, or `/apply`.")
        return ended

    async def _follow(self) -> RunResult | None:
        view = await self._runtime.queries.thread(self._thread)
        events = self._runtime.events_of(view, self._presenter.cursor, children=True, reasoning=True)
        return await self._show(self._presenter.stream(events))

    async def _show(self, updates: AsyncGenerator[u.Update, None]) -> RunResult | None:
        result = None
        async with aclosing(updates):
            async for update in updates:
                await self._transcript.show(update)
                result = update.result if isinstance(update, u.End) else result
        return result

    async def _get_a_decision(self, turn: _Turn, waiting: RunResult) -> bool:
        """Returns whether the thread may have moved. If not, the person has been told what it waits for."""
        if not waiting.pending:
            await self._editor.say(_why_it_waits(waiting))
            return False
        if (item := self._next_to_ask(waiting.pending)) is None:
            if waiting.pending != self._told_of:
                await self._asker.tell_of_others(waiting.pending, takes_asides=self._agent.graph is None)
            self._told_of = waiting.pending
            return False
        outcome = await self._ask(turn, item)
        if outcome == "cancelled":
            # The run is left as it is, since an editor that closes may say this too. A cancel comes apart.
            turn.is_cancelled = True
        elif outcome == "unanswered" and takes_words(item):
            await self._ask_in_words(item)
        elif outcome == "unanswered":
            await self._editor.say("The run still waits for a decision. Send `/continue` to be asked again.")
        elif not isinstance(outcome, str | None):
            await self._decide(turn, outcome)
        return outcome != "unanswered"

    async def _ask_in_words(self, item: Pending) -> None:
        self._question = item
        await self._asker.ask_in_words(item)

    async def _ask(self, turn: _Turn, item: Pending) -> Decision | Undecided | None:
        """None if the request was withdrawn: the turn gave way, or the item expired or was decided."""
        asking = asyncio.create_task(self._asker.ask(item))
        giving_way = asyncio.create_task(turn.gives_way.wait())
        tasks = (asking, giving_way)
        try:
            while not (asking.done() or giving_way.done()) and await self._is_open(item):
                await asyncio.wait(tasks, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _is_open(self, item: Pending) -> bool:
        row = await self._runtime.queries.find_item(item.id)
        return bool(row and self._runtime.queries.is_open(row))

    async def _still_waits_for_others(self) -> bool:
        return (
            bool(self._told_of)
            and self._told_of == (await self._runtime.queries.thread(self._thread)).pending
        )

    async def _is_unfinished(self) -> bool:
        view = await self._runtime.queries.find_thread(self._thread)
        return bool(view and has_unfinished_run(view))

    def _next_to_ask(self, pending: Sequence[Pending]) -> Pending | None:
        """A question may end the turn, so it comes last."""
        return min((x for x in pending if votes.is_for(x, self._asker.by)), key=takes_words, default=None)


def _why_it_waits(result: RunResult) -> str:
    if result.awaited:
        signals = markdown.listing([f"{name}, on thread {thread}" for thread, name in result.awaited])
        why = f"The run waits for a signal, which `stepwell signal` sends:\n\n{signals}"
    elif result.error:
        why = f"The run cannot go on yet.\n\n{markdown.block(result.error)}"
    else:
        why = "The run waits for a timer."
    return f"{why}\n\nSend `/continue` to look again."
