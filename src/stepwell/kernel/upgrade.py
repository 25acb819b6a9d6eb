"""Records of format 1, read as format 2 would have written them. The stored bytes stay as they are."""

from msgspec.structs import replace

from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.compaction.records import Compacted, Trimmed
from stepwell.kernel.format.messages import Message, Part, Text
from stepwell.kernel.format.records import MessagesAdded, RequestAccepted
from stepwell.kernel.records import Record

_NOTICE_OPENINGS = ("[Notice] ", "[Notice from ")


def from_format_1(record: Record) -> Record:
    """Format 1 knew a notice only by its first words, and did not mark a node whose outcome is unknown."""
    match record:
        case RequestAccepted(request=request) if request.run_mode == "internal_wake":
            return replace(record, request=replace(request, messages=_in_messages(request.turns)))
        case MessagesAdded():
            return replace(record, messages=_in_messages(record.messages))
        case Compacted():
            return replace(
                record, task=tuple(map(_marked, record.task)), rest=tuple(map(_marked, record.rest))
            )
        case Trimmed():
            return replace(
                record, edits=tuple(replace(edit, part=_marked(edit.part)) for edit in record.edits)
            )
        case ChildEnded(report=report) if report.doubts and report.outcome.status != "completed":
            return replace(record, report=replace(report, outcome=replace(report.outcome, unknown=True)))
    return record


def _in_messages(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    return tuple(replace(x, parts=tuple(map(_marked, x.parts))) if x.role == "user" else x for x in messages)


def _marked(part: Part) -> Part:
    is_notice = isinstance(part, Text) and part.text.startswith(_NOTICE_OPENINGS)
    return replace(part, notice=True) if is_notice else part
