"""Turns what one session commits into measurements. Nothing that is only read or replayed comes here."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from stepwell.kernel import actions as a
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.format.model import Usage
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.telemetry import measures as m
from stepwell.runtime.telemetry.models import model_of, provider_of
from stepwell.runtime.telemetry.registry import Sink
from stepwell.stores.protocol import Clock

log = logging.getLogger("stepwell")
OTHER = "_OTHER"
MAX_NAMES = 200
"""Of agents, of models and of tools, in a process. An application's functions may make up any number."""
_names: defaultdict[str, set[str]] = defaultdict(set)
_NOTHING = Usage()


class _Attempt(NamedTuple):
    labels: m.Labels
    started_at: float


class _Run(NamedTuple):
    agent: str
    level: str
    started_at: float = 0.0


class Recorder:
    def __init__(self, sinks: Sequence[Sink], agents: Collection[str], clock: Clock) -> None:
        self._sinks, self._agents, self._clock = sinks, agents, clock
        self._runs: dict[str, _Run] = {}
        """The current run and those that are queued."""
        self._agent = OTHER
        self._model_call: _Attempt | None = None
        self._tool_calls: dict[str, _Attempt] = {}

    def resume(self, state: State) -> None:
        """The thread has been restored. All that it holds was counted by whoever committed it."""
        self._runs = {}
        self._agent = self._agent_label(state.agent)
        for accepted in state.queue:
            self._accept(accepted, state)
        if run := state.run:
            self._runs[run.id] = _Run(self._agent, "child" if run.request.lineage else "root", run.started_at)

    def performing(self, action: a.Action, binding: Binding | None) -> None:
        """Only a name that the application declared becomes a label, and never one from a request."""
        if binding is None:
            return
        match action:
            case a.RequestModel() | a.CompactMemory() | a.EvaluateMilestone() if action.request:
                labels = self._model_labels(action.model, is_declared=action.model in binding.models)
                self._model_call = _Attempt(labels, self._clock.now())
            case a.ExecuteTools():
                for call in (each.call for each in action.calls if not each.reconcile):
                    tool = call.tool if call.tool in binding.tools and _has_room("tool", call.tool) else OTHER
                    self._tool_calls[call.call_id] = _Attempt(
                        (tool, "function", self._agent), self._clock.now()
                    )

    def observe(self, records: Sequence[r.Record], state: State) -> None:
        """These have been committed, and `state` is as they left it."""
        try:
            for record in records:
                self._follow(record, state)
        except Exception:  # The commit's actions have yet to be performed, and no metric is worth them.
            log.exception("Recording metrics failed")

    def _follow(self, record: r.Record, state: State) -> None:
        match record:
            case r.ModelReplied() | r.ReplyHeld() | r.MilestoneJudged() | r.VerdictUnclear():
                self._end_model_call(record.at, record.usage, "")
            case r.CallEnded():
                self._end_tool_call(
                    record.call_id, record.at, "" if record.status == "done" else record.status
                )
                if record.status == "unknown":
                    self._record(m.UNKNOWN_CALLS, 1, (self._agent,))
            case r.ModelRequested() | r.CallStarted():
                pass  # They are common, and so are spared the cases below.
            case r.Compacted():
                self._end_model_call(
                    record.at, record.usage, "summary_failed" if record.stage == "drop" else ""
                )
            case r.HooksRan() | r.HookHalted() | r.ResultScreened():
                spent = record.screening.by_model if isinstance(record, r.ResultScreened) else record.by_model
                for model, usage in spent.items():
                    self._spend(usage, self._model_labels(model, is_declared=True))
            case r.ModelFailed():
                self._end_model_call(record.at, record.usage, record.fault.kind)
            case r.StreamRuleFired() if record.match.action in ("stop", "retry"):
                self._end_model_call(record.at, record.usage, "stream_rule")
            case r.RunInterrupted():
                self._end_model_call(record.at, _NOTHING, record.reason.value)
            case r.CallFaulted():
                self._end_tool_call(record.call_id, record.at, record.fault.cause)
            case r.CallDeferred():
                self._end_tool_call(record.call_id, record.at, "retryable" if record.error else "not_started")
            case r.PendingOpened(item=item):
                self._end_tool_call(item.call_id, record.at, "")
                self._record(m.ITEMS_OPENED, 1, (self._agent, item.kind))
            case r.RequestAccepted():
                self._accept(record, state)
            case r.RequestJoined():
                self._runs.pop(record.run_id, None)
            case r.RunStarted() | r.HandedOver():
                self._agent, run = self._agent_label(record.agent), self._runs[record.run_id]
                self._runs[record.run_id] = _Run(self._agent, run.level, run.started_at or record.at)
                self._model_call = None
            case r.RunEnded(reason=reason):
                run = self._runs.pop(record.run_id)
                labels = (run.agent, run.level, reason.status)
                self._record(m.RUNS, 1, (*labels, reason.value))
                if run.started_at:
                    self._record(m.RUN_DURATION, max(record.at - run.started_at, 0.0), labels)

    def _accept(self, accepted: r.RequestAccepted, state: State) -> None:
        level = "child" if accepted.request.lineage else "root"
        self._runs[accepted.run_id] = _Run(self._agent_label(state.agent_for(accepted)), level)

    def _agent_label(self, name: str | None) -> str:
        return name if name is not None and name in self._agents and _has_room("agent", name) else OTHER

    def _model_labels(self, model: str, *, is_declared: bool) -> m.Labels:
        if is_declared and _has_room("model", model):
            return "chat", provider_of(model) or "", model_of(model), self._agent
        return "chat", OTHER, OTHER, self._agent

    def _end_model_call(self, at: float, usage: Usage, error: str) -> None:
        # There is none when a held reply is approved, or a verdict needed no model.
        if (call := self._model_call) is None:
            return
        self._model_call = None
        self._record(m.MODEL_DURATION, max(at - call.started_at, 0.0), (*call.labels, error))
        self._spend(usage, call.labels)
        if not error:
            self._record(m.CALL_INPUT, usage.input_tokens, call.labels)
            self._record(m.CALL_OUTPUT, usage.output_tokens, call.labels)

    def _end_tool_call(self, call_id: str, at: float, error: str) -> None:
        if (call := self._tool_calls.pop(call_id, None)) and error not in ("not_started", "unstarted"):
            self._record(m.TOOL_DURATION, max(at - call.started_at, 0.0), (*call.labels, error))

    def _spend(self, usage: Usage, labels: m.Labels) -> None:
        for field, measure in m.TOKENS.items():
            if (tokens := getattr(usage, field)) > 0:
                self._record(measure, tokens, (*labels, "unknown"))  # Usage is not split by modality.
        if usage.cost:
            self._record(m.COST, usage.cost, labels)

    def _record(self, measure: m.Measure, value: float, labels: m.Labels) -> None:
        for sink in self._sinks:
            sink.record(measure, value, labels)


def _has_room(kind: str, name: str) -> bool:
    seen = _names[kind]
    if len(seen) < MAX_NAMES:
        seen.add(name)
    return name in seen
