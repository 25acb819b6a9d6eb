"""What the records of reminders, asides, guards and undoing say in the timeline."""

from collections.abc import Iterator

from stepwell.cli.display.escaping import as_json, exact
from stepwell.cli.display.wording import Line
from stepwell.kernel import records as r
from stepwell.runtime.streams.presentation.children import step_begun

PolicyRecord = (
    r.MarkedUntrusted
    | r.ReminderRecord
    | r.AsideRecord
    | r.CompensationRecord
    | r.CallRewritten
    | r.AnswerRewritten
    | r.ResultScreened
)


def describe(record: PolicyRecord) -> Iterator[Line]:
    match record:
        case r.MarkedUntrusted():
            yield Line("untrusted", f"content from {exact(', '.join(record.sources))} came in", "yellow")
        case r.Reminded():
            yield Line("reminder", f"number {record.number} of {exact(record.item_id)}", "yellow")
        case r.AsideHeard():
            yield Line("aside", record.question)
            yield Line("", record.answer, "dim")
        case r.AsidesRead():
            yield Line("aside", "the model is told of what was asked on the side", "dim")
        case r.CallRewritten():
            yield Line("rewritten", f"{exact(record.call_id)} {as_json(record.arguments)}", "yellow")
        case r.AnswerRewritten():
            yield Line("rewritten", record.text, "yellow")
        case r.ResultScreened():
            why = record.screening.question
            yield Line("screened", exact(record.action_id) + (f": {why}" if why else ""), "dim")
        case r.UndoBegun():
            yield Line("undo", f"begun ({record.reason}): {record.error}", "yellow")
        case r.UndoStepAdded():
            yield Line("undo", exact(step_begun(record)), "yellow")
        case r.UndoStepEnded():
            how = "done" if record.error is None else f"given up: {record.error}"
            yield Line("undo", f"the step for node {exact(record.node)} is {how}", "yellow")
        case r.UndoDropped():
            yield Line("undo", "not needed, since what seemed to fail had taken effect", "green")
