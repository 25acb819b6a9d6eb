"""History that was brought in from elsewhere marks a thread too, if it has an untrusted tool's result."""

from collections.abc import Sequence

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.records import MarkedUntrusted, MessagesAdded, RequestAccepted


class AddedResults(Slice):
    tools: set[str] = set()
    """Only an agent that is loaded can tell which of them are untrusted."""


def _note(state: State, messages: Sequence[Message]) -> None:
    answered = {x.call_id for message in messages for x in message.results if not x.is_error}
    if names := {call.name for message in messages for call in message.calls if call.id in answered}:
        AddedResults.of(state).tools |= names.difference(state.untrusted_sources)


def messages_added(state: State, record: MessagesAdded) -> None:
    _note(state, record.messages)


def request_accepted(state: State, record: RequestAccepted) -> None:
    if len(turns := record.request.turns) > 1:
        _note(state, turns)


def marked(state: State, record: MarkedUntrusted) -> None:
    if added := AddedResults.peek(state):
        added.tools.difference_update(record.sources)


class AddedHistory(Feature[Scope]):
    folds = {MessagesAdded: messages_added, RequestAccepted: request_accepted, MarkedUntrusted: marked}

    def is_used(self, state: State) -> bool:
        return bool((added := AddedResults.peek(state)) and added.tools)

    def prepare(self, scope: Scope, run: Run) -> Moves:
        added, tools = AddedResults.of(scope.state).tools, scope.config.tools if scope.config else ()
        if sources := tuple(x.schema.name for x in tools if x.is_untrusted and x.schema.name in added):
            yield MarkedUntrusted(sources)
