"""A store that crashes at a chosen commit, and names for the boundaries at which it can crash."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal, NamedTuple

from stepwell.kernel import records as r
from stepwell.kernel.format.codec import decode
from stepwell.kernel.format.run_result import FINAL_TOOL
from stepwell.runtime.performers.tools.execution import inside_tool
from stepwell.stores.protocol import Batch, Claim, Clock
from stepwell.stores.sqlite.database import MemoryDatabase
from stepwell.stores.sqlite.presence import Presence
from stepwell.stores.sqlite.store import SqliteStore
from stepwell.testing.workspaces import Histories

Side = Literal["before", "after"]


class Fact(NamedTuple):
    """One thing that a commit stores."""

    name: str
    description: str
    before: str = ""
    """What a crash just before this commit means."""
    after: str = ""
    """What a crash just after this commit means."""
    child: str = ""
    """The name of the child whose journal stores it. It is empty for the root."""

    def with_child(self, description: str) -> str:
        return f"in {self.child}, {description}" if self.child else description


class Boundary(NamedTuple):
    name: str
    meaning: str
    all_names: frozenset[str]
    """All the names of this boundary, one for each fact in its commit."""


@dataclass
class TrialState:
    """Everything in one trial that survives the crash.

    A boundary is named for what it stores, and not by counting commits. Parallel calls share commits in a way
    that differs from one trial to the next, so a count could step over the commit that matters. For the same
    reason, each thread of a tree numbers its facts separately.
    """

    is_target: Callable[[frozenset[str]], bool]
    database: MemoryDatabase = field(default_factory=MemoryDatabase)
    presence: Presence = field(default_factory=Presence)
    crash: Boundary | None = None
    timeline: list[str] = field(default_factory=list)
    seen: Counter[tuple[str, str]] = field(default_factory=Counter)
    children: dict[str, str] = field(default_factory=dict)
    """Each child's name, by thread: a path such as `notes[2]/clerk-1`, which is the same in every trial."""
    threads: dict[str, str] = field(default_factory=dict)
    """Each thread's id, by the nonce under which it stores files."""
    has_files: bool = False
    histories: Histories = field(default_factory=dict)


class CrashingStore(SqliteStore):
    """The store as one simulated process sees it. After the crash, any task that writes is cancelled."""

    def __init__(self, state: TrialState, on_death: Callable[[], object]) -> None:
        super().__init__(state.database, state.presence, Clock())
        self._state, self._on_death = state, on_death
        self.is_dead = False

    async def claim(self, thread: str, holder: str) -> Claim | None:
        self._require_alive()
        return await super().claim(thread, holder)

    async def commit(self, batch: Batch) -> bool:
        try:
            return await self._commit_or_crash(batch)
        except asyncio.CancelledError:
            # Unless its task is really cancelled, a tool that stores files is logged as having raised.
            if self.is_dead and inside_tool.get() and (task := asyncio.current_task()):
                task.cancel()
                await asyncio.sleep(0)
            raise

    async def _commit_or_crash(self, batch: Batch) -> bool:
        self._require_alive()
        self._state.threads |= {new.nonce: new.id for new in batch.new_threads}
        thread = batch.append.thread if batch.append else ""
        if batch.deposit:
            thread, self._state.has_files = self._state.threads.get(batch.deposit.holder, ""), True
        child = self._state.children.get(thread, "")
        facts = [self._numbered(fact, child) for fact in _facts(batch, self._state.children)]
        named = facts or [self._numbered(_BOOKKEEPING, child)]
        self._crash_if_target("before", named)
        released = await super().commit(batch)
        self._state.timeline += [f"stored: {fact.with_child(fact.description)}" for fact in facts]
        self._crash_if_target("after", named)
        return released

    def _numbered(self, fact: Fact, child: str) -> Fact:
        self._state.seen[child, fact.name] += 1
        name = f"{fact.name} #{self._state.seen[child, fact.name]}"
        return fact._replace(name=f"{name} in {child}" if child else name, child=child)

    def _crash_if_target(self, side: Side, facts: list[Fact]) -> None:
        state, names = self._state, frozenset(f"{side} {fact.name}" for fact in facts)
        if state.crash or not state.is_target(names):
            return
        nearest = facts[0] if side == "before" else facts[-1]
        meaning = getattr(nearest, side) or f"the process died just {side} it stored {nearest.description}"
        state.crash, self.is_dead = Boundary(f"{side} {nearest.name}", meaning, names), True
        if side == "before":
            state.timeline += [f"lost:   {fact.with_child(fact.description)}" for fact in facts]
        state.timeline.append("-- the crash, and a new runtime --")
        self._on_death()
        self._require_alive()

    def _require_alive(self) -> None:
        if self.is_dead:
            raise asyncio.CancelledError


_BOOKKEEPING = Fact("bookkeeping", "a change of state")


def _facts(batch: Batch, children: dict[str, str]) -> Iterator[Fact]:
    if batch.append:
        records = [decode(entry.body, r.Record) for entry in batch.append.entries]
        for record, following in zip_longest(records, records[1:]):
            if type(record) is r.OutputAccepted and getattr(following, "tool", FINAL_TOOL) != FINAL_TOOL:
                continue  # A tool node's output is its call's result.
            yield from _child_facts(record, children.get(batch.append.thread), children)
            yield from filter(None, [_fact(record)])
    elif batch.new_runs:
        yield Fact("request", "the request", after="the request was stored, but its sender was not told")
    elif batch.deposit:
        after = "files were stored, but the record that makes them count was not"
        yield Fact("files", "files of the workspace, which no record names yet", after=after)
    elif batch.closed:
        yield Fact("decision", "a decision", after="a decision was stored, but its sender was not told")


def _child_facts(record: r.Record, parent: str | None, children: dict[str, str]) -> Iterator[Fact]:
    """Yield the facts about children. A child's name is added to `children` when it is spawned."""
    match record:
        case r.ChildrenSpawned():
            for child in record.children:
                is_one_of_many = child.thread.endswith(f"{child.node}-{child.index}")
                name = f"{child.node}[{child.index}]" if is_one_of_many else child.node
                name = children[child.thread] = f"{parent}/{name}" if parent else name
                after = f"{name} was spawned, but never started"
                yield Fact(f"spawn {name}", f"the spawn of {name}", after=after)
        case r.ChildEnded(report=report):
            name = children.get(report.thread, "a child")
            before = f"{name} had ended, but its parent had not taken in its report"
            yield Fact(f"report {name}", f"the report of {name} ({report.outcome.status})", before)
        case r.ChildAsked() | r.BudgetGranted():
            name, what = (
                children.get(record.thread, "a child"),
                "plea" if type(record) is r.ChildAsked else "grant",
            )
            yield Fact(f"{what} {name}", f"a {what} of budget for {name}")


def _fact(record: r.Record) -> Fact | None:
    match record:
        case r.ModelRequested():
            return Fact("model call", "the start of a model call")
        case r.ModelReplied(message=message):
            said = ", ".join(f"{call.name}({call.arguments:.80})" for call in message.calls)
            said = said or f"{message.text!r:.80}"
            return Fact("reply", f"the model's reply, {said}", "the model replied, but its reply was lost")
        case r.StreamRuleFired(match=found):
            return Fact(f"match {found.rule}", f"a match of the stream rule {found.rule!r}")
        case r.ReplyHeld():
            return Fact("held reply", "a reply that a stream rule paused")
        case r.OutputAccepted():
            return Fact("output", "the typed answer")
        case r.ModelFailed():
            return Fact("model failure", f"the model's failure, {record.fault.message!r:.80}")
        case r.CallStarted(tool=tool):
            description = f"the intent to call {tool}, whose effect is {record.effect!r}"
            after = f"the intent to call {tool} was stored, but the tool never started"
            return Fact(f"intent {tool}", description, after=after)
        case r.CallEnded(tool=tool):
            ran = f"{tool} ran to its end, but its result was lost" if record.status == "done" else ""
            return Fact(f"result {tool}", f"the result of {tool} ({record.status}), {record.text!r:.80}", ran)
        case r.CallFaulted():
            return Fact("fault", f"a call with no known outcome, {record.fault.message!r:.120}")
        case r.CallDeferred(source=source):
            why = "its declared effect allows it" if source == "kernel" else f"its {source} says it is safe"
            return Fact("retry", f"that the call will be made again, since {why}")
        case r.ReconcileStarted():
            return Fact("reconcile", "that `reconcile` is being asked")
        case r.ReconcileFailed():
            return Fact("no verdict", "that `reconcile` could not tell")
        case r.PendingOpened(item=item):
            subject = item.tool or (f"milestone {item.phase}" if item.phase else item.about or "reply")
            return Fact(f"{item.kind} {subject}", f"a pending item for {subject}, of kind {item.kind!r}")
        case r.HandlerRan(error=None):
            return Fact("handler", "that a handler ran", "a handler ran, but that was not recorded")
        case r.WorkflowBegun():
            return Fact("workflow", "the workflow's graph")
        case r.NodeEnded(node=node):
            return Fact(f"node {node}", f"the end of the node {node} ({record.status})")
        case r.ChildrenPreempted():
            return Fact("preemption", f"that children are to stop, {record.reason!r:.80}")
        case r.BudgetAsked(plea=request) if request.wants:
            return Fact("plea", "a plea for more budget")
        case r.BudgetReceived():
            return Fact("grant", "a grant of more budget")
        case r.HandedOver(agent=agent):
            return Fact(f"handoff {agent}", f"the handoff to {agent}")
        case r.PhaseBegun(phase=phase):
            return Fact(f"phase {phase}", f"the start of the phase {phase}")
        case r.MilestoneJudged(phase=phase):
            description = f"that the phase {phase} " + (
                "passed" if record.passed else f"failed, {record.reason!r:.80}"
            )
            return Fact(
                f"verdict {phase}", description, f"the phase {phase} was judged, but the verdict was lost"
            )
        case r.RunEnded():
            return Fact("end", f"the end of the run ({record.reason.value})")
    return None
