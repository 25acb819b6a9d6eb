"""A run's updates as AG-UI events. A run is read from its start, and what the client has is left out.

So its history is the only cursor, and the same code serves a first request, a resume and a reconnect.
"""

from collections.abc import Iterator

import msgspec
from ag_ui import core as ag

from stepwell.kernel.format.messages import Citation, File, parse_arguments
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.attachments import is_web_address
from stepwell.server.protocols.ag_ui import interrupts

Events = Iterator[ag.BaseEvent]


class Stream:
    def __init__(self, body: ag.RunAgentInput, *, is_workflow: bool) -> None:
        self._is_workflow = is_workflow
        self._thread_id, self._run_id = body.thread_id, body.run_id
        self.nonce = ""
        """That of the thread whose updates it is being given."""
        self._messages = {message.id: message for message in body.messages}
        """These are the messages that the client has by now."""
        self._calls = {x.id: x for y in body.messages if y.role == "assistant" for x in y.tool_calls or ()}
        self._answered = {message.tool_call_id for message in body.messages if message.role == "tool"}
        self._open: str | None = None
        self._steps: set[str] = set()
        self._has_spoken = False

    def start(self) -> ag.BaseEvent:
        return ag.RunStartedEvent(
            thread_id=self._thread_id, run_id=self._run_id, protocol_version=ag.PROTOCOL_VERSION
        )

    def translate(self, update: u.Update) -> Events:
        match update:
            case u.TextDelta():
                yield from self._say(self._id(update.attempt), update.text, update.offset)
            case u.ProviderActivity():
                facts = {"tool": update.tool, "text": update.text}
                yield _activity(f"{self._id(update.attempt)}-{update.index}", "provider_tool", facts)
            case u.Message():
                self._has_spoken = bool(update.text)
                yield from self._say(self._id(update.attempt), update.text)
                yield from self._close()
                if update.citations:
                    id, sources = self._id(update.attempt), list(map(_source, update.citations))
                    yield _activity(f"{id}-sources", "citations", {"messageId": id, "citations": sources})
                for call in update.calls:
                    held = self._calls.get(call.id)
                    if not (held and held.function.arguments):
                        yield from self._call(self._id(update.attempt), call.id, call.name, call.arguments)
            case u.TextDiscarded():
                yield from self._take_back(self._id(update.attempt))
            case u.CallResult() if update.call_id in self._calls:
                yield from self._result(update)
            case u.NodeChanged(status="running"):
                if update.node not in self._steps:
                    self._steps.add(update.node)
                    yield ag.StepStartedEvent(step_name=update.node)
            case u.NodeChanged() if update.node in self._steps:
                self._steps.remove(update.node)
                yield ag.StepFinishedEvent(step_name=update.node)
            case u.End(result=result):
                yield from self._say(f"{result.run_id}-output", self._last_words(result))
                yield from self._close()
                yield from (ag.StepFinishedEvent(step_name=name) for name in sorted(self._steps))
                self._steps, self._has_spoken = set(), False

    def finish(self, result: RunResult, offers: dict[str, interrupts.Offer]) -> Events:
        """`offers` has the items that wait for this principal."""
        if result.status == "failed":
            yield ag.RunErrorEvent(message=result.error or "The run failed.", code=result.reason)
            return
        outcome: ag.RunFinishedOutcome
        asked = [
            interrupts.of_item(x, offers.get(x.id), is_shown_call=x.call_id in self._calls)
            for x in result.pending
            if x.kind != "frontend_tool"
        ]
        if result.status == "cancelled":
            outcome = ag.RunFinishedCancelledOutcome()
        elif asked or (result.status == "waiting" and not result.pending):
            outcome = ag.RunFinishedInterruptOutcome(interrupts=asked or [interrupts.of_wait(result)])
        else:
            for item in result.pending:  # A person may have edited what the model wrote.
                held, exact = self._calls.get(item.call_id), _as_text(item.arguments)
                if held is None or not _is_same(held.function.arguments, item.arguments):
                    yield from self._call(item.call_id, item.call_id, item.tool, exact)
            call_ids = [item.call_id for item in result.pending]
            outcome = ag.RunFinishedSuccessOutcome(pending_tool_call_ids=call_ids or None)
        output = result.output if result.status == "completed" else None
        yield ag.RunFinishedEvent(
            thread_id=self._thread_id, run_id=self._run_id, outcome=outcome, result=output
        )

    def _last_words(self, result: RunResult) -> str:
        """A workflow always ends with text, so a client's history shows whether it has seen the end."""
        if self._is_workflow and result.status != "waiting":
            output = _as_text(result.output) if result.status == "completed" else ""
            return output or f"The workflow has ended as {result.status}."
        return _as_text(result.output) if result.status == "completed" and not self._has_spoken else ""

    def _id(self, attempt: int) -> str:
        return f"{self.nonce}-m{attempt}"

    def _reply(self, id: str) -> ag.AssistantMessage:
        if not isinstance(message := self._messages.get(id), ag.AssistantMessage):
            message = self._messages[id] = ag.AssistantMessage(id=id)
        return message

    def _say(self, id: str, text: str, offset: int = 0) -> Events:
        message = self._messages.get(id)
        held = (message.content or "") if isinstance(message, ag.AssistantMessage) else ""
        if offset <= len(held) and (rest := text[len(held) - offset :]):
            if self._open != id:
                yield from self._close()
                self._open = id
                yield ag.TextMessageStartEvent(message_id=id, role="assistant")
            self._reply(id).content = held + rest
            yield ag.TextMessageContentEvent(message_id=id, delta=rest)

    def _close(self) -> Events:
        if self._open:
            yield ag.TextMessageEndEvent(message_id=self._open)
        self._open = None

    def _take_back(self, id: str) -> Events:
        """The protocol's one way to remove a message is to list all the others."""
        yield from self._close()
        if self._messages.pop(id, None):
            yield ag.MessagesSnapshotEvent(messages=list(self._messages.values()))

    def _call(self, parent: str, id: str, name: str, arguments: str) -> Events:
        function = ag.FunctionCall(name=name, arguments=arguments or "{}")
        if id not in self._calls:
            self._calls[id], message = ag.ToolCall(id=id, function=function), self._reply(parent)
            message.tool_calls = [*(message.tool_calls or ()), self._calls[id]]
        self._calls[id].function = function
        yield ag.ToolCallStartEvent(tool_call_id=id, tool_call_name=name, parent_message_id=parent)
        yield ag.ToolCallArgsEvent(tool_call_id=id, delta=function.arguments)
        yield ag.ToolCallEndEvent(tool_call_id=id)

    def _result(self, ended: u.CallResult) -> Events:
        call_id, id, facts = ended.call_id, f"{ended.call_id}-result", {"stepwell": {"status": ended.status}}
        if id not in self._messages and not (ended.is_from_client and call_id in self._answered):
            files = [_media(file) for file in ended.files if isinstance(file, File)]
            content = [ag.TextPart(text=ended.text), *files] if files else ended.text
            self._messages[id] = ag.ToolMessage(id=id, tool_call_id=call_id, content=content, metadata=facts)
            yield ag.ToolCallResultEvent(message_id=id, tool_call_id=call_id, content=content, metadata=facts)


def _activity(id: str, kind: str, content: dict[str, Json]) -> ag.BaseEvent:
    """A client does not send its activities back. One that comes again replaces itself, by its id."""
    return ag.ActivitySnapshotEvent(message_id=id, activity_type=f"stepwell:{kind}", content=content)


def _source(citation: Citation) -> dict[str, Json]:
    url = citation.url if is_web_address(citation.url) else None
    return {"url": url, "title": citation.title, "quote": citation.quote}


def _media(file: File) -> ag.ContentPart:
    head, _, data = file.url.partition(";base64,")
    source: ag.DataSource | ag.UrlSource = ag.UrlSource(value=file.url, mime_type=file.media_type)
    if head.startswith("data:") and data:
        source = ag.DataSource(value=data, mime_type=file.media_type)
    kinds: dict[str, type[ag.ImagePart | ag.AudioPart | ag.VideoPart | ag.DocumentPart]]
    kinds = {"image": ag.ImagePart, "audio": ag.AudioPart, "video": ag.VideoPart}
    kind = kinds.get(file.media_type.partition("/")[0], ag.DocumentPart)
    return kind(source=source, metadata={"filename": file.name} if file.name else None)


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _is_same(written: str, arguments: Json) -> bool:
    try:
        return bool(parse_arguments(written) == arguments)
    except ValueError:
        return False
