"""Reads a Responses stream, or a whole response, into a reply."""

import json

from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import Finish, ModelReply, Usage
from stepwell.kernel.format.values import storable
from stepwell.models.openai.reading import TokenDetails, decoder, error_in, is_at_limit, usage
from stepwell.models.openai.responses.events import Response, StreamEvent
from stepwell.models.openai.responses.items import CALL, MESSAGE, REASONING, ItemCollector
from stepwell.models.protocol import OnDelta
from stepwell.models.wire.events import Event
from stepwell.models.wire.faults import ServerError
from stepwell.models.wire.pieces import Deltas
from stepwell.models.wire.transport import UnusableReply

# For each kind of delta: its item's type, and the field of a reasoning item that it adds to.
_DELTAS = {
    "response.output_text.delta": (MESSAGE, ""),
    "response.refusal.delta": (MESSAGE, ""),
    "response.function_call_arguments.delta": (CALL, ""),
    "response.reasoning_summary_text.delta": (REASONING, "summary"),
    "response.reasoning_text.delta": (REASONING, "content"),
}
_ENDINGS = {f"response.{status}": status for status in ("completed", "incomplete", "failed", "cancelled")}

_decode_event = decoder(StreamEvent, "a Responses event")
_decode_response = decoder(Response, "a response")


class ResponsesReader:
    def __init__(self, on_delta: OnDelta, origin: str, max_tokens: int | None) -> None:
        self._origin = origin
        self._max_tokens = max_tokens
        self.deltas = Deltas(on_delta)
        self._items = ItemCollector(self.deltas)
        self._usage: Usage | None = None
        self._finish: Finish | None = None

    def read_event(self, event: Event) -> bool:
        data = event.data.strip()
        if event.type == "error":
            raise error_in(data)
        if data == "[DONE]":
            return True
        if not (data and (event.type == "message" or data.startswith("{"))):
            return False
        decoded = _decode_event(data)
        kind, index = decoded.type or event.type, decoded.output_index
        if decoded.error or kind in ("error", "response.error"):
            raise error_in(data)
        if kind in _DELTAS and isinstance(decoded.delta, str):
            item_type, field = _DELTAS[kind]
            self._items.refused |= kind == "response.refusal.delta"
            self._items.add(item_type, decoded.delta, decoded.item_id, index, field, decoded.summary_index)
        elif kind == "response.output_item.added" and decoded.item:
            self._items.begin(decoded.item, index)
        elif kind == "response.output_item.done" and decoded.item:
            self._items.finish(decoded.item, index)
        elif kind in _ENDINGS:
            response = decoded.response or Response()
            # A failure may show in either the event's type or the response's status.
            self._end(
                response, (response.status or "completed") if kind == "response.completed" else _ENDINGS[kind]
            )
            return True
        return False

    def read_whole(self, body: str) -> None:
        response = None if body.startswith("[") else _decode_response(body)
        if response is None or response.output is None:
            raise error_in(body)
        self._end(response, response.status or "completed")

    def _end(self, response: Response, status: str | int) -> None:
        if response.error or status == "failed":
            raise ServerError(json.dumps(response.error or "the response failed"))
        if status not in ("completed", "incomplete"):
            return
        self._items.finish_all(response.output or [])
        if counts := response.usage:
            details = counts.input_tokens_details or TokenDetails()
            details.reasoning_tokens = (counts.output_tokens_details or TokenDetails()).reasoning_tokens
            self._usage = usage(counts.input_tokens, counts.output_tokens, details, counts.dollars)
        reason = response.incomplete_details.reason if response.incomplete_details else None
        at_limit = is_at_limit(self._usage, self._max_tokens)
        if self._items.refused or reason == "content_filter":
            self._finish = "refused"
        elif status == "incomplete" or reason or self._items.ends_early(at_limit):
            self._finish = "truncated"
        else:
            self._finish = "complete"

    def reply(self) -> ModelReply:
        if self._finish is None:
            raise UnusableReply("a reply that stopped before its end")
        if self._finish == "complete" and not self._items:
            raise UnusableReply("a reply with nothing in it")
        message = Message("assistant", tuple(self._items.parts(self._origin)))
        return ModelReply(storable(message), self._usage, self._finish)
