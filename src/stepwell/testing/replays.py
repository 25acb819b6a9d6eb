"""`replay`: go through an exported thread, and compare each choice with what the agent would choose now.

The thread always goes on as recorded. So one change is one difference, and it hides none after it.
"""

import os
from collections.abc import AsyncIterable, Iterable
from pathlib import Path

from msgspec.structs import replace

from stepwell.api import team
from stepwell.api.agent import AgentSpec
from stepwell.errors import UsageError
from stepwell.kernel import records as r
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.workflows.state import Graph, nodes_of
from stepwell.kernel.format.config import Team
from stepwell.kernel.format.graph import Node, Undo
from stepwell.kernel.format.pending import Answer, Approve, Retry
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason
from stepwell.kernel.format.values import Json
from stepwell.kernel.loop.replies import MAX_CALLS_PER_TURN
from stepwell.kernel.loop.turns import is_answered
from stepwell.runtime import background
from stepwell.runtime.drive import journal
from stepwell.runtime.maintenance import export_format
from stepwell.stores.protocol import Dump
from stepwell.testing.current_agent import CurrentAgent
from stepwell.testing.differences import Difference, Kind, Part, ReplayReport, as_json, of_named, of_profiles

Export = str | os.PathLike[str] | Iterable[str] | AsyncIterable[str]
_LIMITS = (Reason.STEP_LIMIT, Reason.TOKEN_LIMIT, Reason.COST_LIMIT, Reason.TIME_LIMIT, Reason.REPEAT_LIMIT)
"""An owner's budget is not among them, since no change to an agent decides whether that is met."""
_GOES_ON = "it asks the model"
_STOPS = ("it is denied", "it waits (approval)")
_TRUST = {False: "its result is trusted", True: "its result is untrusted"}


def replay(agents: AgentSpec | Iterable[AgentSpec], export: Export) -> ReplayReport:
    """Show where these agents would now depart from an export: a file's path, its text or its lines.

    It calls no model, tool, `reconcile`, verifier, hook or handler. It does run validation, rules and dynamic
    settings.
    """
    given = list(agents) if isinstance(agents, Iterable) else [agents]
    if not all(isinstance(agent, AgentSpec) for agent in given):
        raise UsageError("`replay` takes an Agent or a list of them, and then the export.")
    return background.run(_replay(team.roster(given), export))


async def _replay(agents: dict[str, AgentSpec], export: Export) -> ReplayReport:
    found: list[Difference] = []
    told: dict[str, set[tuple[str, ...]]] = {}
    steps = 0
    for dump in export_format.from_lines(await lines_of(export)):
        steps += await _replay_thread(
            agents, dump, told.setdefault(dump.info.root or dump.info.id, set()), found
        )
    return ReplayReport(tuple(found), steps)


async def lines_of(export: Export) -> list[str]:
    if isinstance(export, AsyncIterable):
        lines = [line async for line in export]
    elif isinstance(export, str) and export.lstrip("\ufeff").startswith("{"):
        lines = export.split("\n")
    elif isinstance(export, str | os.PathLike):
        try:
            lines = Path(export).read_text(encoding="utf-8").split("\n")
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read the export: {error}. Give a file of `runtime.export`.") from None
    else:
        lines = list(export)
    if not any(line.strip() for line in lines):
        raise UsageError("The export holds no thread. Export it again.")
    return lines


async def _replay_thread(
    agents: dict[str, AgentSpec], dump: Dump, told: set[tuple[str, ...]], found: list[Difference]
) -> int:
    state, steps, thread = State(), 0, dump.info.id
    handed_to: set[str] = set()
    review: _Review | None = None
    for entry in dump.entries:
        record = journal.to_record(thread, entry, state.seq + 1)
        if review and state.run:
            await review.read(record)
        journal.fold(state, thread, entry)
        steps += isinstance(record, r.ModelReplied)
        if isinstance(record, r.HandedOver):
            handed_to.add(record.agent)
        if isinstance(record, r.RunStarted | r.HandedOver) and state.run:
            # An agent that has left the team is a difference.
            is_of_team = state.run.request.lineage or record.agent in handed_to
            if record.agent not in agents and not is_of_team:
                whose = f"the agent {record.agent!r}" if record.agent else "an agent with no name"
                raise UsageError(f"Run {record.run_id} of thread {thread!r} is by {whose}. Give that too.")
            review = _Review(agents, state, state.run, told, found)
    return steps


class _Review:
    """Reviews one agent's part in one run. It reads each record just before that is applied."""

    def __init__(
        self,
        agents: dict[str, AgentSpec],
        state: State,
        run: Run,
        told: set[tuple[str, ...]],
        found: list[Difference],
    ) -> None:
        self._state, self._run, self._told, self._found = state, run, told, found
        self._now, self._agent = CurrentAgent(agents, state, run), run.request.agent_id or ""
        self._is_loaded = self._cannot_load = self._ends_otherwise = self._is_screened = False
        self._fired: set[tuple[str, str]] = set()
        """The stream rules that matched the latest reply, and their actions."""
        self._stopped_early: dict[str, object] = {}
        self._passed_over: set[str] = set()
        """Calls that no rule was asked about, or that have gone another way already."""
        self._decided: str | None = None
        """The call that the next record ends or takes up, with no rule asked."""
        self._hooked: str | None = None
        """The call that the previous record showed to a hook."""
        self._grants: dict[str, r.GrantUsed] = {}
        """The grant that covers each call, until a rule asks about that call after all."""
        self._previous: r.Record | None = None
        self._is_undoing = False

    async def read(self, record: r.Record) -> None:
        run, decided, self._decided = self._run, self._decided, None
        previous, self._previous = self._previous, record
        call = run.calls.get(_call_id(record))
        if isinstance(record, r.NodesAdded) and record.background:  # It names no call, and comes first.
            call = run.calls.get(record.key) or next(x for x in run.calls.values() if x.status != "ended")
        self._is_undoing |= isinstance(record, r.UndoBegun)
        if self._cannot_load or run.stopping:
            return
        hooked, self._hooked = self._hooked, call.id if call and isinstance(record, r.HooksRan) else None
        is_hooked = _is_a_hooks(record)
        if isinstance(record, r.CallEnded) and record.call_id == hooked:
            is_hooked = True
            record = replace(record, status="done")  # Rules let it through, and `before_tool` answered it.
        match record:
            case r.RunAmended():
                self._is_loaded &= record.run_id != run.id
            case r.Configured():
                self._is_loaded = False  # Its functions were run again here, so they are again.
                await self._load()
            case r.StateChanged():
                await self._load()  # Its instructions were made from the state before this.
            case r.StreamRuleFired():
                self._fired.add((record.match.rule, record.match.action))
            case r.ReplyHeld():
                self._compare_matches(record)
            case r.OutputAccepted() if run.output and (
                isinstance(previous, r.AnswerRewritten) or not run.has_model
            ):
                pass  # A hook wrote this in place of the answer, which has been compared already.
            case r.GrantUsed():
                self._grants[record.call_id] = record
                if isinstance(self._stopped_early.get(record.call_id), r.PendingOpened):
                    del self._stopped_early[record.call_id]
            case r.PendingOpened() if _follows_a_failed_undo(run, previous):
                return
            case r.PendingOpened() if record.item.kind == "approval" and record.item.asked_by == "rule":
                self._grants.pop(record.item.call_id, None)
            case r.RunEnded() if self._is_undoing:
                pass  # Its reason was compared when the undoing began.
            case r.UndoDropped():
                self._is_undoing = False
            case r.UndoBegun() if record.reason in _LIMITS and await self._load():
                self._compare_ending(record.reason, self._now.limit_met())
            case r.OutputAccepted() | r.Noted(source="output") if (
                not run.request.tool_to_run and await self._load()
            ):
                self._compare_answer(record)
            case r.ModelRequested() if await self._load():
                self._fired = set()
                self._compare_once(of_profiles(self._state.profile, self._now.profile), run.steps + 1)
                self._compare_ending(None, self._now.limit_met())
            case r.InputAccepted() if await self._load():
                if problem := self._now.input_problem(record.at):
                    self._compare("ending", "the input", "it is accepted", f"it is invalid: {problem}")
            case r.WorkflowBegun() if await self._load():
                self._compare_once(of_profiles(self._state.profile, self._now.profile))
                self._compare_once(
                    [("workflow", "the result", as_json(record.result), as_json(self._now.config.result))]
                )
            case r.NodesAdded() if Graph.of(run).workflow and not nodes_of(run) and await self._load():
                old, new = (_as_declared(nodes) for nodes in (record.nodes, self._now.config.nodes))
                self._compare_once(of_named("workflow", "the node", old, new))
            case r.ChildrenSpawned() if await self._load():
                self._compare_guard(record.children[0])
            case r.RunEnded() if record.run_id == run.id and record.reason in _LIMITS and await self._load():
                is_verdict = is_answered(self._state, run)
                self._compare_ending(record.reason, self._now.limit_met(is_verdict=is_verdict))
            case r.ModelFailed() if await self._load():
                if record.fall_back != self._now.falls_back(record.fault, record.at):
                    failed = Reason.MODEL_ERROR
                    self._compare_ending(*((None, failed) if record.fall_back else (failed, None)))
            case r.ModelReplied():
                if not run.is_reply_counted:
                    self._compare_matches(record)
                is_whole = record.finish not in ("truncated", "refused")
                unasked = record.message.calls[MAX_CALLS_PER_TURN if is_whole else 0 :]
                self._passed_over, self._is_screened = {call.id for call in unasked}, False
            case r.PendingClosed():
                item = next((item for item in run.pending if item.id == record.item_id), None)
                answers = item and item.kind == "question" and isinstance(record.decision, Answer)
                if item and not (answers or isinstance(record.decision, Approve | Retry)):
                    self._passed_over.add(item.call_id)
            case r.CallDeferred() if record.error and not record.retry_at:  # Its retries are spent.
                self._decided = record.call_id
        if call is None or call.id == decided or call.id in self._passed_over or call.written is None:
            return
        if call.status == "queued" and _is_verdict(call, record) and await self._load():
            await self._compare_verdict(call, record, is_hooked=is_hooked)
            if isinstance(record, r.NodesAdded):
                self._passed_over.add(call.id)
        elif call.status == "faulted" and _is_recovery(record) and await self._load():
            answer = self._now.resolve(record.at)
            if _call_id(answer) == call.id:
                self._compare("recovery", _name(call), _recovery(record), _recovery(answer))

    async def _load(self) -> bool:
        if not self._is_loaded:
            self._is_loaded = True
            if error := await self._now.load():
                self._cannot_load = True
                after = f"its agent cannot be loaded: {error}"
                self._compare_once([("ending", "the run", "it goes on", after)], self._run.steps or 1)
        return not self._cannot_load

    async def _compare_verdict(self, call: Call, record: r.Record, *, is_hooked: bool) -> None:
        if self._is_moot(call):
            return
        if not self._is_screened:
            # All of a step's calls are first checked together, before any has changed the working set.
            self._is_screened, self._stopped_early = True, {}
            for other in self._run.calls.values():
                if other is not call and other.status == "queued" and not self._is_moot(other):
                    answer, _ = await self._now.judge(other, None, record.at, self._grants.get(other.id))
                    if _verdict(answer)[0] in _STOPS:
                        self._stopped_early[other.id] = answer
        recorded = _arguments(call, record)
        answer, arguments = await self._now.judge(
            call, recorded, record.at, self._grants.get(call.id), is_hooked=is_hooked
        )
        early = self._stopped_early.pop(call.id, None)
        if early and _verdict(answer)[0] == "it runs":
            answer = early
        (was, why), (now, why_now), name = _verdict(record), _verdict(answer), _name(call)
        if was != now:
            self._passed_over.add(call.id)
            self._compare(
                "call", name, f"{was}: {why}" if why else was, f"{now}: {why_now}" if why_now else now
            )
        else:
            self._compare("reason", name, why, why_now)
            if (needed := _approvers(record)) != _approvers(answer):
                self._passed_over.add(call.id)
                self._compare("call", name, needed, _approvers(answer))
        is_fresh = call.arguments is None or call.edit is not None
        if is_fresh and recorded is not None and arguments is not None:
            self._compare("arguments", name, as_json(recorded), as_json(arguments))
        if isinstance(record, r.CallStarted) and not call.attempt and call.tool in self._now.tools:
            spec = self._now.tools[call.tool]
            self._compare("effect", name, record.effect, spec.effect)
            self._compare("effect", name, _TRUST[record.is_untrusted], _TRUST[spec.is_untrusted])
        if isinstance(answer, r.PendingOpened) and was == now:
            call.granted += answer.asked  # The recorded approval stands for today's wording too.

    def _compare_guard(self, child: r.Child) -> None:
        """An agent node that no rule covered was started with no call, so there is none to judge."""
        was = (self._state.profile.team or Team()).members.get(child.target)
        now = self._now.config.team.members.get(child.target)
        if was and now and now.guarded and not was.guarded and not nodes_of(self._run)[child.node].is_call:
            self._compare_once(
                [("team", f"the child {child.target}", "it starts", "a rule decides whether it starts")]
            )

    def _is_moot(self, call: Call) -> bool:
        """Whether the call answers an output type that has changed.

        That change is reported once, elsewhere.
        """
        recorded = self._state.profile.output_schema
        return call.tool == FINAL_TOOL and bool(recorded) and recorded != self._now.profile.output_schema

    def _compare_matches(self, record: r.ModelReplied | r.ReplyHeld) -> None:
        """A reply is recorded as it was masked, so only a new mask can show."""
        found, step = self._now.matches(record.message), self._run.steps + 1
        was = {"pause"} if isinstance(record, r.ReplyHeld) else set()
        new = [x for x in found if x.action not in was and (x.rule, x.action) not in self._fired]
        before = "it is paused" if was else "it stands"
        if new:
            after = f"it is matched ({new[0].action}): {new[0].rule}"
            self._compare("stream_rules", "the reply", before, after, step)
        # What paused it may since have been masked, which cannot be told from a rule that is gone.
        elif was and not any(x.action == "pause" for x in found) and all(x != "mask" for _, x in self._fired):
            self._compare("stream_rules", "the reply", before, "it stands", step)

    def _compare_answer(self, record: r.OutputAccepted | r.Noted) -> None:
        """A changed schema is said once. This finds a changed validator."""
        if self._state.profile.output_schema != self._now.profile.output_schema:
            return
        problem = self._now.answer_problem(record.at)
        if isinstance(record, r.OutputAccepted) and problem:
            self._compare("output", "the answer", "it is accepted", f"it is invalid: {problem}")
        elif isinstance(record, r.Noted) and not problem:
            self._compare("output", "the answer", "it is invalid", "it is accepted")

    def _compare_ending(self, before: Reason | None, after: Reason | None) -> None:
        if before != after and not self._ends_otherwise:
            self._ends_otherwise = True
            was, now = (f"it fails ({reason.value})" if reason else _GOES_ON for reason in (before, after))
            self._compare("ending", "the run", was, now, step=self._run.steps + 1)

    def _compare_once(self, parts: Iterable[Part], step: int = 0) -> None:
        """These are the same at every later step, and for each item of a map."""
        for part in parts:
            if (key := (self._agent, *part)) not in self._told:
                self._told.add(key)
                self._compare(*part, step=step)

    def _compare(self, kind: Kind, subject: str, before: str, after: str, step: int = 0) -> None:
        if before != after:
            run = self._run
            self._found.append(
                Difference(
                    kind, self._state.thread, run.id, step or run.steps, subject, before, after, self._agent
                )
            )


def _as_declared(nodes: Iterable[Node]) -> dict[str, Node]:
    """Without what an undo takes, which is filled in only as the graph is laid out."""
    return {node.id: replace(node, undo=node.undo and Undo(node.undo.tool)) for node in nodes}


def _call_id(record: object) -> str:
    return record.item.call_id if isinstance(record, r.PendingOpened) else getattr(record, "call_id", "")


def _name(call: Call) -> str:
    return f"the call {call.tool}({as_json(call.written):.100})"


def _arguments(call: Call, record: r.Record) -> dict[str, Json] | None:
    """What the call's check gave, if the record holds that."""
    if isinstance(record, r.CallStarted):
        return next(x for x in (record.arguments, call.arguments, call.written, {}) if x is not None)
    if isinstance(record, r.PendingOpened) and (record.item.kind != "uncertain" or record.twin):
        return record.item.arguments
    return None


def _is_a_hooks(record: object) -> bool:
    """Whether the rules let the call through, and `before_tool` then held it back."""
    asks = isinstance(record, r.PendingOpened) and record.item.asked_by == "hook"
    return asks or isinstance(record, r.CallRewritten)


def _follows_a_failed_undo(run: Run, previous: object) -> bool:
    """Such a step gets a new call, which waits for a person before any rule is asked."""
    is_undo = run.request.lineage is not None and run.request.lineage.is_undo
    own_call = Family.of(run).own_call if is_undo else None
    return isinstance(previous, r.ErrandBegun) and own_call is not None


def _approvers(record: object) -> str:
    quorums = record.item.quorums if isinstance(record, r.PendingOpened) else ()
    return f"it needs the approval of {as_json(quorums) if quorums else 'anyone'}"


def _verdict(record: object) -> tuple[str, str]:
    """What becomes of a call that has been checked, and the reason that is given."""
    if isinstance(record, r.PendingOpened) and not _is_a_hooks(record):
        return f"it waits ({record.item.kind})", record.item.reason
    if isinstance(record, r.CallEnded) and record.status != "done":
        return "it is denied" if record.status == "denied" else "it is invalid", record.text
    return "it runs", ""


def _is_verdict(call: Call, record: r.Record) -> bool:
    """Whether the record is the agent's verdict on the call, and not the late result of an earlier
    attempt."""
    if isinstance(record, r.PendingOpened):
        return record.item.kind != "question" and record.request is None
    if isinstance(record, r.CallEnded) and record.status == "error":
        return not call.unknown
    if isinstance(record, r.CallEnded) and record.status == "done":  # The kernel itself has answered it.
        return not call.attempt and call.tool != FINAL_TOOL
    if isinstance(record, r.CallEnded):
        return record.status in ("denied", "unknown")
    return isinstance(record, r.CallStarted | r.NodesAdded | r.CallRewritten)


def _is_recovery(record: r.Record) -> bool:
    """Whether the record says how a call of unknown outcome is recovered, and is not its late result."""
    return (
        isinstance(record, r.ReconcileStarted)
        or (isinstance(record, r.CallDeferred) and record.source == "kernel")
        or (isinstance(record, r.PendingOpened) and record.item.kind == "uncertain")
        or (isinstance(record, r.CallEnded) and record.status == "unknown")
    )


def _recovery(record: object) -> str:
    if isinstance(record, r.ReconcileStarted):
        return "its `reconcile` is asked"
    if isinstance(record, r.CallDeferred):
        return "it is called again"
    return "it waits for a person" if isinstance(record, r.PendingOpened) else "the model is told"
