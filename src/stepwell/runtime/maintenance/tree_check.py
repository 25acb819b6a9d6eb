"""Checks that the threads of a tree agree, and gives the mail that lets the tree go on if they do not.

A parent and its child mail each other in the same commits that record what they say, so they agree in any
consistent reading of a store. An export of format 1 read them at different moments, and may lack such mail.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State, result_of
from stepwell.kernel.features.children import reports
from stepwell.kernel.features.children.state import ChildState, Family
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.trees import BudgetRequest
from stepwell.stores.protocol import ThreadInfo

_LOST = "The backup was made as it started, and lacks it. It may or may not have done its work."
_AT_ODDS = "The backup holds this run and a relative as of different moments, so it cannot go on."


class Mismatch(NamedTuple):
    problem: str
    thread: str
    mend: i.MailItem
    """The mail that lets the tree go on, once it is in the mailbox of `thread`."""


@dataclass
class _Thread:
    """What the check keeps of one thread. It is kept small, since a tree may have many thousands."""

    parent: str | None = None
    run_id: str | None = None
    awaited: dict[str, ChildState] = field(default_factory=dict)
    heard_pleas: dict[str, BudgetRequest] = field(default_factory=dict)
    spawned: set[str] = field(default_factory=set)
    """The ids of all the runs that it started in its children."""
    asked: dict[str, str | None] = field(default_factory=dict)
    """The ids of the runs that its parent requested of it, each mapped to the id of the parent's run."""
    reports: dict[str, i.Report] = field(default_factory=dict)
    """The report of each requested run that has ended."""
    stopping: set[str] = field(default_factory=set)
    plea: BudgetRequest | None = None
    grants: int = 0
    unread_reports: set[str] = field(default_factory=set)
    unread_pleas: set[str] = field(default_factory=set)


class TreeCheck:
    """Takes note of each thread of one tree as it is replayed, and then lists the mismatches."""

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}

    def note_record(self, thread: str, record: r.Record, state: State) -> None:
        """`state` is the state after the record has been applied."""
        noted = self._threads.get(thread) or self._threads.setdefault(thread, _Thread())
        if isinstance(record, r.ChildrenSpawned):
            noted.spawned.update(child.run_id for child in record.children)
        elif isinstance(record, r.RequestAccepted) and record.request.lineage:
            noted.asked[record.run_id] = record.request.parent_run_id
        elif isinstance(record, r.RunEnded) and record.run_id in noted.asked:
            run = state.last if state.last and state.last.id == record.run_id else None
            result = result_of(thread, record, run.text if run else "")
            noted.reports[record.run_id] = reports.report(state, run, result)

    def note_thread(self, info: ThreadInfo, state: State, mail: list[i.MailItem]) -> None:
        noted = self._threads.setdefault(info.id, _Thread())
        noted.parent = info.parent
        if run := state.run:
            family = Family.of(run)
            noted.run_id, noted.awaited, noted.heard_pleas = run.id, family.children, family.requests
            noted.plea, noted.grants = family.asked, family.grants
            noted.stopping.update([run.id] if run.is_over else [])
        for item in mail:
            match item:
                case i.Requested() if item.request.lineage:
                    noted.asked[item.run_id] = item.request.parent_run_id
                case i.Cancel():
                    noted.stopping.add(item.run_id)
                case i.ChildReported():
                    noted.unread_reports.add(item.report.run_id)
                case i.ChildPleaded():
                    noted.unread_pleas.add(item.run_id)
                case i.Granted() if item.run_id == noted.run_id:
                    noted.grants += 1

    def tears(self) -> Iterator[Mismatch]:
        for name, thread in self._threads.items():
            for held in thread.awaited.values():
                if held.child.run_id not in thread.unread_reports:
                    yield from self._of_awaited(name, thread, held)
            if thread.parent and (parent := self._threads.get(thread.parent)):
                yield from _of_unawaited(name, thread, thread.parent, parent)

    def _of_awaited(self, name: str, parent: _Thread, held: ChildState) -> Iterator[Mismatch]:
        below, run_id = held.child.thread, held.child.run_id
        child, waits = self._threads.get(below), f"Thread {name!r} waits for its child {below!r}"
        if child is None or run_id not in child.asked:
            lost = i.Report(below, run_id, NodeOutcome("failed", error=_LOST))
            yield Mismatch(f"{waits}, whose run is not there.", name, i.ChildReported(lost))
        elif report := child.reports.get(run_id):
            yield Mismatch(f"{waits}, which has ended.", name, i.ChildReported(report))
        elif child.run_id != run_id or run_id in child.stopping:
            return
        # The parent would take each later request for budget for a stale one.
        elif child.grants > held.grants:
            yield Mismatch(
                f"{waits}, which has budget that it was not lent.", below, i.Cancel(run_id, _AT_ODDS)
            )
        elif (plea := child.plea) and plea.grants_seen == held.grants:
            problem = f"{waits}, and has not heard it ask for budget."
            if plea != parent.heard_pleas.get(below) and run_id not in parent.unread_pleas:
                yield Mismatch(problem, name, i.ChildPleaded(below, run_id, plea))


def _of_unawaited(name: str, child: _Thread, above: str, parent: _Thread) -> Iterator[Mismatch]:
    held = parent.awaited.get(name)
    for run_id, asker in child.asked.items():
        if held and held.child.run_id == run_id:
            continue
        if run_id not in child.reports and run_id not in child.stopping:
            problem = f"Thread {name!r} has a run that its parent {above!r} does not wait for."
            yield Mismatch(problem, name, i.Cancel(run_id, _AT_ODDS))
        # The parent would start it again, under an id that is taken.
        if run_id not in parent.spawned and asker and asker == parent.run_id and asker not in parent.stopping:
            problem = f"Thread {above!r} has no record of starting run {run_id} of its child {name!r}."
            yield Mismatch(problem, above, i.Cancel(asker, _AT_ODDS))
