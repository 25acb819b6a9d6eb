"""Which of the model's text is shown, and when.

A reader takes the text for the answer. So an answer that a check or an `output_type` may still reject is held
back until it has been accepted, and the text of an attempt that gave no reply is taken back.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.kernel.format import records as r
from stepwell.kernel.format.messages import Citation, Message, ProviderBlock, Reasoning
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason, RunResult
from stepwell.kernel.records import AnswerRewritten
from stepwell.runtime.streams.events import OwnEvent
from stepwell.runtime.streams.presentation import updates as u


def sources(message: Message) -> tuple[Citation, ...]:
    return tuple(dict.fromkeys(citation._plain for citation in message.citations))


def whole_reply(reply: r.ModelReplied, text: str, *, is_unchecked: bool = False) -> Iterator[u.Update]:
    for index, part in enumerate(reply.message.parts):
        if isinstance(part, Reasoning) and part.text:
            yield u.Reasoning(reply.attempt, part.text)
        elif isinstance(part, ProviderBlock):
            yield u.ProviderActivity(reply.attempt, index, part.tool, part.text)
    calls = tuple(call for call in reply.message.calls if call.name != FINAL_TOOL)
    yield u.Message(reply.attempt, text, calls, is_unchecked, sources(reply.message) if text else ())


class AcceptedText:
    """Give it one thread's events, in order. `agent` is the one at work when they begin."""

    def __init__(self, agents: Mapping[str, AgentSpec[Any]], agent: str | None) -> None:
        self._typed_agents = {name for name, spec in agents.items() if spec.output}
        self._is_typed = agent in self._typed_agents
        self._held_by_attempt: dict[int, u.Message] = {}
        self._is_cut_off = False
        self._open_attempt: int | None = None
        self._streamed: list[u.TextDelta] = []
        """The pieces that have been shown, and are in no `Message` yet."""

    def updates(self, event: OwnEvent) -> Iterator[u.Update]:
        match event:
            case r.RunStarted() | r.HandedOver():
                self._is_typed, self._held_by_attempt = event.agent in self._typed_agents, {}
            case r.ModelRequested():
                yield from self.discard()
                self._open_attempt = event.attempt
                yield u.TurnBegan(event.attempt)
            # Until a typed agent's reply is whole, nobody can tell whether it is the answer.
            case u.TextDelta() if not (self._is_typed or event.attempt in self._held_by_attempt):
                self._open_attempt = event.attempt
                self._streamed.append(event)
                yield event
            case r.ModelReplied():
                yield from self._reply(event)
            case AnswerRewritten():
                self._held_by_attempt = {event.attempt: u.Message(event.attempt, event.text)}
            # A verdict names the text only if no other check is still to come. After one that rejects the
            # answer, the held text stays here until the next reply replaces it.
            case r.AnswerVerdict() if event.text_seqs:
                yield from self._release()
            case r.RunEnded(reason=Reason.ANSWER):
                yield from self._release()
            case r.RunInterrupted() if event.text:  # The conversation keeps what was said so far.
                self._close_attempt()
            case r.ModelFailed() | RunResult():
                yield from self.discard()

    def discard(self) -> Iterator[u.Update]:
        if self._open_attempt is not None:
            yield u.TextDiscarded(self._open_attempt)
        self._close_attempt()

    def _close_attempt(self) -> None:
        self._open_attempt, self._streamed = None, []

    def _reply(self, reply: r.ModelReplied) -> Iterator[u.Update]:
        text, calls = reply.message.text, reply.message.calls
        self._close_attempt()
        if not self._is_cut_off:  # Else this reply continues the last one, and they are one answer.
            self._held_by_attempt = {}
        self._is_cut_off = not calls and reply.finish != "complete"
        is_typed_answer = self._is_typed and (not calls or any(call.name == FINAL_TOOL for call in calls))
        if reply.is_claim or is_typed_answer:
            held = u.Message(reply.attempt, text, citations=sources(reply.message))
            self._held_by_attempt[reply.attempt], text = held, ""
        elif self._is_typed and text:
            yield u.TextDelta(text, reply.attempt, 0)
        yield from whole_reply(reply, text)

    def _release(self) -> Iterator[u.Update]:
        held = [message for message in self._held_by_attempt.values() if message.text]
        yield from (u.TextDelta(message.text, message.attempt, 0) for message in held)
        # A stream that began after the reply held nothing. It was sent the whole text ahead of the verdict.
        yield from (u.Message(whole.attempt, whole.text) for whole in self._streamed)
        yield from held
        self._held_by_attempt = {}
        self._close_attempt()
