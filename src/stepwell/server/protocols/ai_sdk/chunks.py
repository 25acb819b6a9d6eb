"""A run's updates as chunks. The run is read from its start, and what the client has is not added again."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import StepwellError
from stepwell.kernel.format.messages import Citation, File, ToolCall, parse_arguments
from stepwell.kernel.format.pending import Answer, Approve, Pending
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json, digest
from stepwell.runtime.queries import status
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server import sse
from stepwell.server.attachments import Links, is_web_address
from stepwell.server.caller import Caller
from stepwell.server.protocols.ai_sdk.history import ITEM_PREFIX, UIMessage, UIPart, approval_id

_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_DONE = sse.text_frame("[DONE]")
_RESULT_FIELDS = ("status", "reason", "thread", "pending", "awaited", "resume_at", "output")
_DESCRIPTOR_FIELDS = ("reason", "agent", "command", "phase", "about", "quorums", "votes", "untrusted")
_DISCARDED = "…\n\n[The text above was discarded.]\n\n"
"""No chunk that every client knows can remove text, so a page that still shows it must say what it is."""
Chunks = Iterator[bytes]


async def respond(
    caller: Caller,
    request: Request,
    run_id: str,
    continued: UIMessage | None,
    *,
    may_reset: bool,
    earlier: Sequence[UIPart] = (),
) -> Response:
    """`earlier` has the parts of other messages, in which the client may have the start of this run."""
    await caller.await_results([run_id])
    run, view = await caller.run(run_id)
    links, is_aside = Links(caller, request, run.thread), status.is_aside(view, run)

    async def frames() -> AsyncGenerator[bytes, None]:
        message = _Message(
            continued.parts if continued else [], earlier, may_reset=may_reset, is_aside=is_aside
        )
        yield _chunk("start", messageId=continued.id if continued else run_id)
        async with aclosing(caller.updates(run_id)) as updates:
            async for update in updates:
                if isinstance(update, u.End):
                    caller.has_result()
                    _, view = await caller.run(run_id)
                    asks = [x for x in update.result.pending if await caller.is_asked(x, view.info)]
                    made = await _item_outputs(caller, message)
                    made += message.end(update.result, asks, caller.principal.id)
                else:
                    made = list(message.add(await links.added_to(update)))
                if made:
                    yield b"".join(made)
        yield _DONE

    return sse.respond(
        caller.server, frames(), lambda x: _chunk("error", errorText=x.detail) + _DONE, _HEADERS
    )


async def _item_outputs(caller: Caller, message: "_Message") -> list[bytes]:
    """No call's result ends a part that stands for an item, so its decision does."""
    made = []
    for part_id in (x for x in message.tools if x.startswith(ITEM_PREFIX)):
        with suppress(StepwellError):
            row, _ = await caller.item(part_id.removeprefix(ITEM_PREFIX))
            match row.closed and row.closed.decision:
                case Approve():
                    made.append(_output(part_id, {"approved": True}))
                case Answer(value=value):
                    made.append(_output(part_id, value))
                case _ if row.closed:
                    made.append(message.failure(part_id, "It was not answered.", is_denied=True))
    return made


def _chunk(kind: str, **fields: Json) -> bytes:
    return sse.frame({"type": kind, **fields})


def _output(part_id: str, output: Json) -> bytes:
    return _chunk("tool-output-available", toolCallId=part_id, output=output, providerExecuted=True)


def _parsed(text: str) -> Json:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text) if text.startswith(("{", "[")) else text
    return text


class _Message:
    """The client's copy of one assistant message, as far as it decides what to send."""

    def __init__(
        self, parts: list[UIPart], earlier: Sequence[UIPart], *, may_reset: bool, is_aside: bool
    ) -> None:
        self._is_aside = is_aside
        self._ended_earlier = {part.tool_call_id for part in earlier if part.state.startswith("output-")}
        self.tools = {part.tool_call_id: part for part in parts if part.tool_call_id}
        self._may_reset = may_reset
        self._said: Counter[str] = Counter()
        """How many characters of each attempt the client has."""
        self._step: set[str] = set()
        """The ids of the tool parts in the last step."""
        self._extras = {
            str(part.provider_metadata.get("stepwell", {}).get("id")) for x in (earlier, parts) for part in x
        }
        """The ids of the sources and the files that the client has."""
        for part in (*earlier, UIPart(type="step-start"), *parts):
            if part.type == "step-start":
                self._step.clear()
            elif part.tool_call_id:
                self._step.add(part.tool_call_id)
            elif not (ours := part.provider_metadata.get("stepwell", {})).get("voided"):
                self._said[str(ours.get("attempt"))] += len(part.text)
        self._calls: dict[str, ToolCall] = {}
        self._open_text: str | None = None
        self._has_started = self._is_step_due = self._is_in_step = False

    def add(self, update: u.Update) -> Chunks:
        match update:
            case u.RunBegan():
                self._has_started = True
            case u.TurnBegan():
                self._is_step_due = True
            case u.TextDelta():
                yield from self._say(self._name(update.attempt), update.text, update.offset)
            case u.TextDiscarded():
                yield from self._end_text(is_void=True)
            case u.ProviderActivity():
                if (part_id := f"provider:{update.attempt}:{update.index}") in self._ended_earlier:
                    return
                if part_id not in self.tools:
                    yield from self._input(part_id, update.tool, {})
                yield _output(part_id, update.text)
            case u.Message():
                yield from self._say(self._name(update.attempt), update.text)
                yield from self._end_text()
                for citation in update.citations:
                    yield from self._source(citation)
                self._calls = {call.id: call for call in update.calls if call.id not in self._ended_earlier}
                self._is_step_due &= self.tools.keys().isdisjoint(self._calls)
            case u.CallBegan():
                yield from self._show(update.call_id, update.arguments)
            case u.CallDelegated():
                yield from self._show(update.call_id)
            case u.CallResult(call_id=call_id) if call_id in self._calls:
                yield from self._show(call_id)
                if update.status == "done":
                    yield _output(call_id, update.output.value if update.output else _parsed(update.text))
                    yield from self._files(update)
                else:
                    yield self.failure(call_id, update.text, is_denied=update.status == "denied")
            case u.PartialOutput():
                yield _chunk("data-output", data=update.value, transient=True)
            case u.NodeChanged():
                yield _chunk("data-node", id=update.node, data={"node": update.node, "status": update.status})

    def _name(self, attempt: int) -> str:
        """An aside counts its attempts anew."""
        return f"aside-{attempt}" if self._is_aside else str(attempt)

    def end(self, result: RunResult, decidable: list[Pending], principal: str) -> Chunks:
        yield from self._end_text()
        if result.status == "completed" and isinstance(result.output, str) and not result.text:
            yield from self._say("output", result.output)
            yield from self._end_text()
        # What a queued run waits for belongs to the message of the run ahead of it.
        yield from self._ask(decidable if self._has_started else [], principal)
        shown = result.to_dict()
        facts = {name: shown[name] for name in _RESULT_FIELDS} | ({"aside": True} if self._is_aside else {})
        yield _chunk("data-run", id="run", data=facts)
        if self._is_in_step:
            yield _chunk("finish-step")
        if result.status == "failed":
            yield _chunk("error", errorText=result.error or "The run failed.")
        elif result.status == "cancelled":
            yield _chunk("abort", reason=result.reason)
        else:
            yield _chunk("finish", finishReason="stop" if result.status == "completed" else "tool-calls")

    def failure(self, part_id: str, text: str, *, is_denied: bool) -> bytes:
        if is_denied and self.tools[part_id].approval:  # Without one, that state is not valid in the SDK.
            return _chunk("tool-output-denied", toolCallId=part_id)
        return _chunk("tool-output-error", toolCallId=part_id, errorText=text, providerExecuted=True)

    def _ask(self, items: list[Pending], principal: str) -> Chunks:
        """`sendAutomaticallyWhen` reads the last step. An unfinished call there would stop it for good, and
        an answered one would set it off for ever, so that step is left with open requests or with nothing."""
        items = [item for item in items if item.kind in ("approval", "frontend_tool")]
        asked = {x.id: key for x in items for key, part in self.tools.items() if part.asks(x, principal)}
        if len(asked) < len(items) or (self._step and self._step.isdisjoint(asked.values())):
            self._is_step_due = True
            yield from self._begin_step()
        for item in items:
            if (part_id := asked.get(item.id)) is None:
                is_own = item.call_id in self._calls and item.call_id not in self.tools
                part_id = item.call_id if is_own else ITEM_PREFIX + item.id
                subject = item.about or ("reply" if item.phase is None else "milestone")
                name = item.tool or f"stepwell_{subject}"
                yield from self._input(part_id, name, item.arguments, is_ours=item.kind == "approval")
            if item.kind == "approval" and self.tools[part_id].state != "approval-requested":
                about = {name: value for name, value in item.to_dict().items() if name in _DESCRIPTOR_FIELDS}
                yield _chunk(
                    "tool-approval-request",
                    approvalId=approval_id(item, principal),
                    toolCallId=part_id,
                    approvalDescriptor=about,
                )

    def _source(self, citation: Citation) -> Chunks:
        id = digest(citation)
        if is_web_address(citation.url):
            fields = {"url": citation.url} | ({"title": citation.title} if citation.title else {})
        else:
            fields = {"mediaType": "text/plain", "title": citation.title or "A source"}
        kind = "source-url" if "url" in fields else "source-document"
        yield from self._extra(kind, {"id": id, "quote": citation.quote}, sourceId=id, **fields)

    def _files(self, result: u.CallResult) -> Chunks:
        for number, file in enumerate(result.files):
            if isinstance(file, File):
                about = {"id": f"{result.call_id}-{number}", "toolCallId": result.call_id, "name": file.name}
                yield from self._extra("file", about, url=file.url, mediaType=file.media_type)

    def _extra(self, kind: str, about: dict[str, Json], **fields: Json) -> Chunks:
        if about["id"] not in self._extras:
            self._extras.add(about["id"])
            yield _chunk(kind, **fields, providerMetadata={"stepwell": about})

    def _show(self, call_id: str, arguments: Json = None) -> Chunks:
        """A call is shown only once it starts: until then it may yet become a request to the client."""
        if (call := self._calls.get(call_id)) and call_id not in self.tools:
            with suppress(ValueError):
                arguments = parse_arguments(call.arguments) if arguments is None else arguments
            yield from self._input(call_id, call.name, arguments or {})

    def _input(self, part_id: str, name: str, arguments: Json, *, is_ours: bool = True) -> Chunks:
        """`providerExecuted` keeps the client's `onToolCall` away from the tools that run here."""
        yield from self._begin_step()
        self.tools[part_id] = UIPart(type=f"tool-{name}")
        self._step.add(part_id)
        yield _chunk(
            "tool-input-available",
            toolCallId=part_id,
            toolName=name,
            input=arguments,
            providerExecuted=is_ours,
        )

    def _begin_step(self) -> Chunks:
        if self._is_step_due:
            if self._is_in_step:
                yield _chunk("finish-step")
            yield _chunk("start-step")
            self._is_step_due, self._is_in_step, self._step = False, True, set()

    def _say(self, attempt: str, text: str, offset: int = 0) -> Chunks:
        if offset > self._said[attempt] or not (new := text[self._said[attempt] - offset :]):
            return
        if self._open_text != attempt:
            yield from self._end_text()
            yield from self._begin_step()
            self._open_text = attempt
            yield _chunk("text-start", id=attempt, providerMetadata={"stepwell": {"attempt": attempt}})
        self._said[attempt] += len(new)
        yield _chunk("text-delta", id=attempt, delta=new)

    def _end_text(self, *, is_void: bool = False) -> Chunks:
        attempt, self._open_text = self._open_text, None
        if attempt is None:
            return
        if not is_void:
            yield _chunk("text-end", id=attempt)
            return
        del self._said[attempt]
        if not self._may_reset:
            yield _chunk("text-delta", id=attempt, delta=_DISCARDED)
        yield _chunk("text-end", id=attempt, providerMetadata={"stepwell": {"voided": True}})
        # Version 6 fails on this chunk, and a request does not say which version sent it.
        if self._may_reset:
            yield _chunk("reset-step")
