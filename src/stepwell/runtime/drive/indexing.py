"""Says which words of a thread's records a search may find, and adds them to the commit of those records.

They are the words of requests and of accepted answers, since everyone who may read a thread is shown those.
"""

from collections.abc import Sequence

from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.format.messages import Message, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.values import as_text
from stepwell.stores.protocol import Append, Said
from stepwell.stores.terms import hashes_of, terms

MAX_INDEXED_CHARACTERS = 10_000
"""How much of one message a search covers."""
_MOST_MESSAGES_AT_ONCE = 4
_RELEVANT = frozenset({r.RequestAccepted, r.RunEnded, r.AsideHeard, r.MessagesAdded, r.Rewound, r.HooksRan})


def add_to(append: Append, records: Sequence[r.Record], state: State) -> None:
    """`state` has had the records applied.

    What would need the whole journal, or would hold up the commit, only marks the thread. The next search
    then indexes it anew.
    """
    if _RELEVANT.isdisjoint(map(type, records)):
        return
    for seq, record in enumerate(records, state.seq - len(records) + 1):
        messages = said_in(record, state)
        if messages is None or len(messages) > _MOST_MESSAGES_AT_ONCE:
            append.stale_seq = seq
        else:
            for number, texts in enumerate(messages):
                if found := terms_of(texts):
                    append.said.append(Said(seq, number, hashes_of(found)))


def said_in(record: r.Record, state: State) -> list[list[str]] | None:
    """Return the texts of each message in the record, or None if that depends on earlier records."""
    match record:
        case r.RunEnded(reason=Reason.ANSWER):
            if (run := state.last) is None or run.id != record.run_id:
                return None
            if _is_top(run.request):
                return [[as_text(run.output.value) if run.output else run.text]]
        case r.MessagesAdded() | r.Rewound():
            return None
        case r.HooksRan(hook="on_input") if record.texts or record.input is not None or record.is_rejected:
            return None
    return messages_in(record)


def messages_in(record: r.Record) -> list[list[str]]:
    """Return the texts of each message that the record itself holds. The end of a run holds no answer."""
    match record:
        case r.RequestAccepted(request=request) if _is_top(request) and request.run_mode != "internal_wake":
            given = [] if request.input is None else [[as_text(request.input)]]
            return [*map(_texts_of, request.turns), *given]
        case r.AsideHeard():
            return [[record.question], [record.answer]]
        case r.MessagesAdded():
            return list(map(_texts_of, record.messages))
    return []


def _is_top(request: RunRequest) -> bool:
    return not (request.lineage or request._aside_of)


def _texts_of(message: Message) -> list[str]:
    return [part.text for part in message.parts if isinstance(part, Text) and not part.notice]


def covered(texts: Sequence[str]) -> str:
    """Return as much of a message as a search covers."""
    return "\n".join([each[:MAX_INDEXED_CHARACTERS] for each in texts])[:MAX_INDEXED_CHARACTERS]


def terms_of(texts: Sequence[str]) -> list[str]:
    # In JSON, a line break would join the word that follows it.
    return terms(covered(texts).replace("\\n", " "))
