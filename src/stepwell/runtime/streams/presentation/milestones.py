"""What a person is told of milestones as a run goes."""

from collections.abc import Iterator

from stepwell.kernel import records as r
from stepwell.runtime.streams.events import OwnEvent
from stepwell.runtime.streams.presentation import updates as u

_VERIFIERS = {
    "function": "a function",
    "command": "a command",
    "model": "a model",
    "person": "a person",
    None: "the check for evidence",
}


def verdict(record: r.MilestoneJudged) -> str:
    why = f": {record.reason}" if record.reason else ""
    return f"{'passed' if record.passed else 'failed'}, says {_VERIFIERS[record.verifier]}{why}"


def updates(event: OwnEvent) -> Iterator[u.Update]:
    match event:
        case r.PhaseBegun():
            yield u.Remark(f"milestone {event.phase} begun")
        case r.MilestoneJudged():
            yield u.Remark(f"milestone {event.phase} {verdict(event)}", is_warning=not event.passed)
