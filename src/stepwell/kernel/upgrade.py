"""Records of format 1, read as format 2 would have written them. The stored bytes stay as they are."""

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.messages import Message, Part, Text

_NOTICE_OPENINGS = ("[Notice] ", "[Notice from ")


def from_format_1(record: r.Record) -> r.Record:
    """Format 1 knew a notice only by its first words, and did not mark a node whose outcome is unknown."""
    match record:
        case r.RequestAccepted(request=request) if request.run_mode == "internal_wake":
            return replace(record, request=replace(request, messages=_in_messages(request.turns)))
        case r.MessagesAdded():
            return replace(record, messages=_in_messages(record.messages))
        case r.Compacted():
            return replace(
                record, task=tuple(map(_marked, record.task)), rest=tuple(map(_marked, record.rest))
            )
        case r.Trimmed():
            return replace(
                record, edits=tuple(replace(edit, part=_marked(edit.part)) for edit in record.edits)
            )
        case r.ChildEnded(report=report) if report.doubts and report.outcome.status != "completed":
            return replace(record, report=replace(report, outcome=replace(report.outcome, unknown=True)))
    return record


def _in_messages(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    return tuple(replace(x, parts=tuple(map(_marked, x.parts))) if x.role == "user" else x for x in messages)


def _marked(part: Part) -> Part:
    is_notice = isinstance(part, Text) and part.text.startswith(_NOTICE_OPENINGS)
    return replace(part, notice=True) if is_notice else part
