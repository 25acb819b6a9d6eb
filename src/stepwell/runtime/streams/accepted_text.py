"""A run's events for someone who reads its text as the answer, as a chat or a terminal does.

An answer that a milestone or an `output_type` may still reject is held back until it has been accepted.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.kernel import records as r
from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason
from stepwell.runtime.streams.child_events import Event
from stepwell.runtime.streams.events import TextDelta


@dataclass(frozen=True)
class AcceptedText:
    """The whole text of a reply that was held back."""

    text: str
    attempt: int


def without_text(reply: r.ModelReplied) -> r.ModelReplied:
    parts = tuple(part for part in reply.message.parts if not isinstance(part, Text))
    return replace(reply, message=replace(reply.message, parts=parts))


class AnswerFilter:
    """Give it one thread's events, in order. `agent` is the one at work when they begin."""

    def __init__(self, agents: Mapping[str, AgentSpec[Any]], agent: str | None) -> None:
        self._typed_agents = {name for name, spec in agents.items() if spec.output}
        self._is_typed = agent in self._typed_agents
        self._held: dict[int, str] = {}
        self._is_cut_off = False

    def let_out(self, event: Event) -> Iterator[Event | AcceptedText]:
        match event:
            case r.RunStarted() | r.HandedOver():
                self._is_typed, self._held = event.agent in self._typed_agents, {}
            # Until a typed agent's reply is whole, nobody can tell whether it is the answer.
            case TextDelta() if self._is_typed or event.attempt in self._held:
                return
            case r.ModelReplied():
                yield from self._reply(event)
                return
            case r.MilestoneJudged(passed=True) | r.RunEnded(reason=Reason.ANSWER):
                yield from (AcceptedText(text, attempt) for attempt, text in self._held.items() if text)
                self._held = {}
            case r.MilestoneJudged():
                self._held = {}
        yield event

    def _reply(self, reply: r.ModelReplied) -> Iterator[Event]:
        text, calls = reply.message.text, reply.message.calls
        if not self._is_cut_off:
            self._held = {}
        self._is_cut_off = not calls and reply.finish != "complete"
        is_typed_answer = self._is_typed and (not calls or any(call.name == FINAL_TOOL for call in calls))
        if reply.is_claim or is_typed_answer:
            self._held[reply.attempt] = text
            yield without_text(reply)
            return
        if self._is_typed and text:
            yield TextDelta(text, reply.attempt, 0)
        yield reply
