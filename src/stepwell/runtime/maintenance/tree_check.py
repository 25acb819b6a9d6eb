"""Checks that the threads of a tree agree, and gives the mail that lets the tree go on if they do not.

A parent and its child mail each other in the same commits that record what they say, so they agree in any
consistent reading of a store. An export of format 1 read them at different moments, and may lack such mail.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.assembly import features_for
from stepwell.kernel.core.state import State, result_of
from stepwell.kernel.features.children import reports
from stepwell.kernel.features.children.state import ChildState, Family
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.trees import BudgetRequest
from stepwell.stores.protocol import ThreadInfo

_LOST = "The backup was made as it started, and lacks it. It may or may not have done its work."
_OUT_OF_STEP = "The backup holds this run and a relative as of different moments, so it cannot go on."


class Mismatch(NamedTuple):
    problem: str
    thread: str
    repair: i.MailItem
    """The mail that lets the tree go on, once it is in the mailbox of `thread`."""


@dataclass
class _Thread:
    """What the check keeps of one thread. It is kept small, since a tree may have many thousands."""

    parent: str | None = None
    run_id: str | None = None
    awaited: dict[str, ChildState] = field(default_factory=dict)
    heard_budget_requests: dict[str, BudgetRequest] = field(default_factory=dict)
    spawned: set[str] = field(default_factory=set)
    """The ids of all the runs that it started in its children."""
    asked: dict[str, str | None] = field(default_factory=dict)
    """The ids of the runs that its parent requested of it, each mapped to the id of the parent's run."""
    reports: dict[str, i.Report] = field(default_factory=dict)
    """The report of each requested run that has ended."""
    stopping: set[str] = field(default_factory=set)
    budget_request: BudgetRequest | None = None
    grants: int = 0
    unread_reports: set[str] = field(default_factory=set)
    unread_budget_requests: set[str] = field(default_factory=set)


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
            noted.reports[record.run_id] = reports.report(state, run, result, features_for(state))

    def note_thread(self, info: ThreadInfo, state: State, mail: list[i.MailItem]) -> None:
        noted = self._threads.setdefault(info.id, _Thread())
        noted.parent = info.parent
        if run := state.run:
            family = Family.of(run)
            noted.run_id, noted.awaited, noted.heard_budget_requests = (
                run.id,
                family.children,
                family.requests,
            )
            noted.budget_request, noted.grants = family.asked, family.grants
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
                    noted.unread_budget_requests.add(item.run_id)
                case i.Granted() if item.run_id == noted.run_id:
                    noted.grants += 1

    def mismatches(self) -> Iterator[Mismatch]:
        for name, thread in self._threads.items():
            for awaited_child in thread.awaited.values():
                if awaited_child.child.run_id not in thread.unread_reports:
                    yield from self._check_awaited(name, thread, awaited_child)
            if thread.parent and (parent := self._threads.get(thread.parent)):
                yield from _check_unawaited(name, thread, thread.parent, parent)

    def _check_awaited(self, name: str, parent: _Thread, awaited_child: ChildState) -> Iterator[Mismatch]:
        child_id, run_id = awaited_child.child.thread, awaited_child.child.run_id
        child, waits = self._threads.get(child_id), f"Thread {name!r} waits for its child {child_id!r}"
        if child is None or run_id not in child.asked:
            lost = i.Report(child_id, run_id, NodeOutcome("failed", error=_LOST))
            yield Mismatch(f"{waits}, whose run is not there.", name, i.ChildReported(lost))
        elif report := child.reports.get(run_id):
            yield Mismatch(f"{waits}, which has ended.", name, i.ChildReported(report))
        elif child.run_id != run_id or run_id in child.stopping:
            return
        # The parent would take each later request for budget for a stale one.
        elif child.grants > awaited_child.grants:
            yield Mismatch(
                f"{waits}, which has budget that it was not lent.", child_id, i.Cancel(run_id, _OUT_OF_STEP)
            )
        elif (budget_request := child.budget_request) and budget_request.grants_seen == awaited_child.grants:
            problem = f"{waits}, and has not heard it ask for budget."
            if (
                budget_request != parent.heard_budget_requests.get(child_id)
                and run_id not in parent.unread_budget_requests
            ):
                yield Mismatch(problem, name, i.ChildPleaded(child_id, run_id, budget_request))


def _check_unawaited(name: str, child: _Thread, parent_id: str, parent: _Thread) -> Iterator[Mismatch]:
    awaited_child = parent.awaited.get(name)
    for run_id, asker in child.asked.items():
        if awaited_child and awaited_child.child.run_id == run_id:
            continue
        if run_id not in child.reports and run_id not in child.stopping:
            problem = f"Thread {name!r} has a run that its parent {parent_id!r} does not wait for."
            yield Mismatch(problem, name, i.Cancel(run_id, _OUT_OF_STEP))
        # The parent would start it again, under an id that is taken.
        if run_id not in parent.spawned and asker and asker == parent.run_id and asker not in parent.stopping:
            problem = f"Thread {parent_id!r} has no record of starting run {run_id} of its child {name!r}."
            yield Mismatch(problem, parent_id, i.Cancel(asker, _OUT_OF_STEP))
