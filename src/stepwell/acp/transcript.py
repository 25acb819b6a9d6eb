"""A thread's updates as the editor's. The same code shows a run as it goes, and a history on loading."""

from collections import Counter
from contextlib import suppress

from acp import schema as s

from stepwell.acp import contents, markdown
from stepwell.acp.cards import Cards
from stepwell.acp.editor import Editor, content, text
from stepwell.kernel.format.files import File, Image
from stepwell.kernel.format.messages import Message, Text, parse_arguments
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.kernel.format.values import Json, as_text
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.streams.presentation import updates as u


class Transcript:
    def __init__(self, runtime: EdgeRuntime, editor: Editor, cards: Cards, prefix: str = "") -> None:
        """`prefix` keeps the ids of its messages apart from those of another transcript."""
        self._runtime, self._editor, self._cards, self._prefix = runtime, editor, cards, prefix
        self.typed_here: set[str] = set()
        """The runs whose message the editor has shown already, since it sent it."""
        self.dropped: set[str] = set()
        """The runs that a rewind took out of the conversation."""
        self.has_changed_files = False
        self._run_id = ""
        self._concluded: set[str] = set()
        self._has_answered = False
        self._sent_characters: Counter[str] = Counter()
        self._whole_reasoning_characters = 0

    async def show(self, update: u.Update) -> None:
        match update:
            case u.Request():
                if update.run_id not in self.typed_here and update.run_id not in self.dropped:
                    await self._request(update.request)
            case u.Aside() if update.run_id not in self.typed_here:
                await self.show_message(Message.user(update.question))
                await self.show_message(Message.assistant(update.answer))
            case u.RunBegan():
                await self.conclude()
                self._run_id, self._has_answered = update.run_id, False
            case _ if self._run_id in self.dropped:
                pass
            case u.FromChild():
                await self._work(update.update, update.thread, update.label)
            case _:
                await self._speech(update)
                await self._progress(update)
                await self._work(update, self._editor.thread, "")

    async def show_message(self, message: Message) -> None:
        chunk = s.UserMessageChunk if message.role == "user" else s.AgentMessageChunk
        id = self._editor.new_id()
        for part in message.parts:
            if isinstance(part, Text) and not part.notice:
                await self._editor.send(chunk(content=text(part.text), message_id=id))
            elif isinstance(part, File | Image):
                shown = await contents.attachment(self._runtime, self._editor.thread, part)
                await self._editor.send(chunk(content=shown, message_id=id))

    async def _request(self, request: RunRequest) -> None:
        given = [] if request.input is None else [Message.user(as_text(request.input))]
        for message in (*request.turns, *given):
            await self.show_message(message)

    async def _speech(self, update: u.Update) -> None:
        match update:
            case u.TurnBegan():
                self._whole_reasoning_characters = 0
            case u.ReasoningDelta():
                await self._stream(update.attempt, update.text, update.offset, is_reasoning=True)
            case u.Reasoning():
                offset = self._whole_reasoning_characters
                self._whole_reasoning_characters += len(update.text)
                await self._stream(update.attempt, update.text, offset, is_reasoning=True)
            case u.TextDelta():
                await self._stream(update.attempt, update.text, update.offset)
            case u.Message():
                self._has_answered = bool(update.text) and not update.calls
                await self._stream(update.attempt, update.text, 0)
            # The protocol cannot take text back.
            case u.TextDiscarded() if self._sent_characters.pop(f"reply-{update.attempt}", 0):
                await self._editor.say("*The unfinished reply above was discarded.*")

    async def _stream(self, attempt: int, piece: str, offset: int, *, is_reasoning: bool = False) -> None:
        """Send as much of it as the editor does not have."""
        id = f"{'reasoning' if is_reasoning else 'reply'}-{attempt}"
        sent = self._sent_characters[id]
        if offset <= sent and (rest := piece[sent - offset :]):
            self._sent_characters[id] += len(rest)
            chunk = s.AgentThoughtChunk if is_reasoning else s.AgentMessageChunk
            await self._editor.send(chunk(content=text(rest), message_id=self._prefix + id))

    async def _progress(self, update: u.Update) -> None:
        cards = self._cards
        match update:
            case u.ProviderActivity():
                id = f"provider-{update.attempt}-{update.index}"
                await cards.open(id, title=f"The provider ran {markdown.span(update.tool)}", kind="other")
                await cards.close(id, is_success=True, content=[content(markdown.block(update.text))])
            case u.NodeChanged(is_call=False):
                id = f"{self._run_id}-{update.node}"
                await cards.open(id, title=f"Node {markdown.span(update.node)}", kind="other")
                if update.status == "running":
                    await cards.update(id, status="in_progress")
                else:
                    said = [content(markdown.block(update.error or update.status))]
                    await cards.close(id, is_success=update.status in ("completed", "skipped"), content=said)
            case u.ModelFailed(will_retry=True):
                await self._editor.say(f"The model failed, and is tried again: {markdown.span(update.error)}")
            case u.Problem() | u.Remark():
                await self._editor.say(markdown.span(update.text))

    async def _work(self, update: u.Update, thread: str, label: str) -> None:
        """The calls of the thread itself, or of the child with this label."""
        cards = self._cards
        match update:
            case u.Message():
                for call in update.calls:
                    arguments: dict[str, Json] = {}
                    with suppress(ValueError):  # The call's result will say what is wrong with them.
                        arguments = parse_arguments(call.arguments)
                    await cards.open(call.id, **cards.describe(call.name, arguments, label))
            case u.ItemOpened(item=item) if item.call_id:
                await cards.open(item.call_id, **cards.describe(item.tool, item.arguments, label))
                await cards.update(item.call_id, status="pending")
            case u.CallBegan():
                await cards.open(update.call_id, **cards.describe(update.tool, update.arguments or {}, label))
                await cards.update(update.call_id, status="in_progress")
            case u.CallDelegated():
                await cards.update(update.call_id, status="in_progress")
            case u.ToolProgress():
                await cards.update(update.call_id, content=[content(markdown.block(update.message))])
            case u.CallResult():
                self.has_changed_files |= bool(update.change) and update.call_id in cards.unfinished
                await cards.show_result(thread, update)

    async def conclude(self, run_id: str | None = None) -> RunResult | None:
        """If this run, or else the latest, has ended: say what its updates have not, and give its result."""
        if not (run_id := run_id or self._run_id) or run_id in self.dropped:
            return None
        queries = self._runtime.queries
        run = await queries.run(run_id)
        result = await queries.result(run, await queries.thread_of(run)) if run.ended_seq else None
        if result and run_id not in self._concluded:
            self._concluded.add(run_id)
            for words in _last_words(result, self._has_answered):
                await self._editor.say(words)
        return result


def _last_words(result: RunResult, has_answered: bool) -> list[str]:
    said = []
    if result.status == "failed":
        said.append(f"The run failed.\n\n{markdown.block(result.error or str(result.reason))}")
        if result.reason is Reason.BUDGET_LIMIT:
            said.append(
                "Raise the budget with `stepwell budgets set`. Another message then goes on from here."
            )
    elif result.status == "cancelled":
        said.append("*The run was cancelled.*")
    elif not has_answered and (output := result.to_dict()["output"]) not in (None, ""):
        said.append(output if isinstance(output, str) else markdown.json_block(output))
    if result.status == "completed" and result.citations:
        sources = (" ".join(filter(None, [x.title, x.url])) for x in result.citations)
        if named := list(dict.fromkeys(filter(None, sources))):
            said.append(f"Sources:\n\n{markdown.listing(named)}")
    if result.unknown_calls:
        tools = markdown.listing([call.tool for call in result.unknown_calls])
        said.append(f"These calls may or may not have taken effect:\n\n{tools}")
    return said
