"""Each thing that was sent to a thread, and what became of it."""

from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass

from stepwell.kernel import records as r
from stepwell.kernel.format.mail import MailItem, Requested
from stepwell.kernel.format.request import RunRequest


@dataclass(eq=False)
class Exchange:
    """A request with its run and the runs that continued that one, or else messages that were added."""

    request: RunRequest
    run_ids: list[str]
    started_seq: int = 0
    """Where it entered the conversation. It is 0 if it never did."""
    has_ended: bool = False
    is_dropped: bool = False
    """A rewind took it out of the conversation."""
    lost_its_caller: bool = False
    """Whoever waited for its latest run left early, or the process that ran it stopped."""
    changed_at: float = 0.0


async def read(records: AsyncIterable[r.Record], mail: Iterable[MailItem]) -> list[Exchange]:
    """They are in the order in which they came. Give all the records, and mail that was read before them."""
    found: list[Exchange] = []
    by_run: dict[str, Exchange] = {}
    seq, current = 0, None

    def accept(run_id: str, request: RunRequest) -> None:
        continued = None if request.has_task else by_run.get(request.continue_run_id or "")
        exchange = by_run[run_id] = continued or Exchange(request, [])
        exchange.run_ids.append(run_id)
        exchange.has_ended = exchange.lost_its_caller = False
        if continued is None:
            found.append(exchange)

    async for record in records:
        seq += 1
        match record:
            case r.RequestAccepted():
                accept(record.run_id, record.request)
            case r.MessagesAdded():
                found.append(Exchange(RunRequest(None, record.messages), [], seq, has_ended=True))
            case r.RunStarted():
                current = by_run[record.run_id]
                current.started_seq = current.started_seq or seq
            case r.RunEnded() | r.RequestJoined():
                by_run[record.run_id].has_ended, by_run[record.run_id].changed_at = True, record.at
            case r.RunAbandoned() | r.Recovered() if current and not current.has_ended:
                current.lost_its_caller = True
            case r.Rewound(cut=cut):
                first = found.index(by_run[cut.run_ids[0]])
                for exchange in (*found[first:], *(by_run[run_id] for run_id in cut.run_ids)):
                    exchange.is_dropped = True
        if current and not current.has_ended:
            current.changed_at = record.at
    for item in mail:
        if isinstance(item, Requested) and item.run_id not in by_run:
            accept(item.run_id, item.request)
    return found
