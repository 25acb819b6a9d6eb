"""What the records of milestones say in the timeline."""

from collections.abc import Iterator

from stepwell.cli.display.escaping import exact
from stepwell.cli.display.wording import Line
from stepwell.kernel import records as r
from stepwell.runtime.streams.presentation.milestones import verdict


def describe(record: r.MilestoneRecord) -> Iterator[Line]:
    match record:
        case r.PhaseBegun():
            yield Line("milestone", f"{exact(record.phase)} begun", "magenta")
            yield Line("", record.text, "dim")
        case r.VerdictUnclear():
            said = f": {record.text}" if record.text else ""
            yield Line("verdict", f"the milestone's judge gave no clear verdict{said}", "yellow")
        case r.MilestoneJudged():
            style = "green" if record.passed else "yellow"
            yield Line("milestone", f"{exact(record.phase)} {verdict(record)}", style)
