"""OpenTelemetry spans, by the GenAI conventions.

Spans follow the records, so they hold nothing that the journal does not. They are made only if the
application has set a tracer provider: Stepwell never sets one, and never exports anything.
"""

import logging
import os
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from stepwell.kernel import records as r
from stepwell.kernel.actions import CompactMemory, EvaluateMilestone
from stepwell.kernel.core.state import Run, State, model_call_id
from stepwell.kernel.format.config import ToolSpec
from stepwell.kernel.format.messages import (
    File,
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.values import as_text
from stepwell.runtime.telemetry.models import model_of, provider_of
from stepwell.version import __version__

if TYPE_CHECKING:
    from opentelemetry.trace import Span, SpanContext, Tracer

log = logging.getLogger("stepwell")
CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_CONTENT_CHARACTERS = 16_000
"""The limit on each text in an attribute. Cutting the attribute itself would break its JSON."""
_SETTINGS = {
    **{name: name for name in ("temperature", "max_tokens", "top_p", "seed")},
    "reasoning_effort": "reasoning.level",
    "stop": "stop_sequences",
}
_FINISH_REASONS = {"complete": "stop", "truncated": "length", "refused": "content_filter", "paused": "pause"}
_INSTANT_ROLES = ("memory", "handoff", "message", "cancel", "tell")
"""The call of a sub-agent or a planned workflow needs no span, since its children have theirs."""
MAX_ANCHORS = 10_000
_anchors: "OrderedDict[str, SpanContext]" = OrderedDict()
"""For each run of a tree, the span that it goes under. It outlasts sessions, but not this process."""


def start(thread: str) -> "Trace | None":
    trace = sys.modules.get("opentelemetry.trace")  # An application that traces has imported it.
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    return Trace(thread, trace.get_tracer("stepwell", __version__))


class Trace:
    """The spans of one session. A run that waits has one `invoke_agent` span for each stretch of work."""

    def __init__(self, thread: str, tracer: "Tracer") -> None:
        self._thread, self._tracer = thread, tracer
        self._captures = os.environ.get(CAPTURE_VARIABLE, "").lower() in (
            "true",
            "span_only",
            "span_and_event",
        )
        self._agent: Span | None = None
        self._run_id: str | None = None
        self._open: dict[str, Span] = {}
        """The open spans, by call id. The span of the model's call has the empty id."""
        self._instant_tools: set[str] = set()

    def learn_tools(self, tools: Iterable[ToolSpec]) -> None:
        """No record marks the start of a call that the kernel answers in one commit."""
        self._instant_tools |= {spec.schema.name for spec in tools if spec.role in _INSTANT_ROLES}

    def inside(self, call_id: str) -> AbstractContextManager[Any]:
        """A task made in here has that call's span as its current one."""
        from opentelemetry import trace

        return trace.use_span(self._open.get(call_id) or self._agent or trace.get_current_span())

    def observe(self, records: Iterable[r.Record], state: State) -> None:
        """These have been committed, and `state` is as they left it."""
        with _harmless():
            self._follow(records, state)

    def _follow(self, records: Iterable[r.Record], state: State) -> None:
        for record in records:
            match record:
                case r.ModelRequested() if state.run and state.run.model_call_id == model_call_id(
                    record.attempt
                ):
                    self._start_chat(record, state, state.run)
                case r.ModelReplied() | r.ReplyHeld():
                    self._end_chat(record)
                case r.Compacted():
                    self._end("", "summary_failed" if record.stage == "drop" else None, _usage(record.usage))
                case r.MilestoneJudged():
                    self._end("", None, {"stepwell.milestone.passed": record.passed, **_usage(record.usage)})
                case r.VerdictUnclear():
                    self._end("", None, _usage(record.usage))
                case r.ModelFailed():
                    self._end("", record.fault.kind)
                case r.StreamRuleFired() if record.match.action in ("stop", "retry"):
                    self._end("", "stream_rule", _usage(record.usage))
                case r.RunInterrupted():
                    self._end("", record.reason.value)
                case r.CallStarted() if state.run and record.call_id in state.run.calls:
                    self._start_tool(record, state)
                case r.CallEnded():
                    if record.tool in self._instant_tools and record.status in ("done", "error"):
                        self._start_tool(record, state)
                    result = {"gen_ai.tool.call.result": _clipped(record.text) if self._captures else None}
                    self._end(record.call_id, None if record.status == "done" else record.status, result)
                case r.CallFaulted():
                    self._end(record.call_id, record.fault.cause)
                case r.CallDeferred():
                    self._end(record.call_id, "retryable" if record.error else None)
                case r.PendingOpened() if record.item.call_id:
                    self._end(record.item.call_id, None)
                case r.ChildrenSpawned() if state.run:
                    self._anchor(state.run, state, [child.run_id for child in record.children])
                case r.HandedOver():
                    if self._agent and state.run:
                        self._anchor(state.run, state, [])
                    self.close()
                case r.RunEnded():
                    self._end_run(record, state)

    def _end_run(self, record: r.RunEnded, state: State) -> None:
        status, run = record.reason.status, state.last
        if run and run.ended == record:
            if (status == "failed" or not run.has_model) and not run.request.tool_to_run:
                self._start_agent(run, state)  # A run that failed before its first call has no span yet.
            _anchors.pop(_key(run, state), None)
        if record.run_id == self._run_id:
            self.close(None if status == "completed" else record.reason.value)

    def _anchor(self, run: Run, state: State, children: list[str]) -> None:
        """Remember the run's span, so that its children and its later stretches stay in this trace whoever
        wakes them."""
        key = _key(run, state)
        here = (
            _anchors.get(key) if run.request.tool_to_run else self._start_agent(run, state).get_span_context()
        )
        if here:
            _anchors.setdefault(key, here)
            _anchors.update(dict.fromkeys(children, here))
        while len(_anchors) > MAX_ANCHORS:
            _anchors.popitem(last=False)

    def close(self, error: str | None = None) -> None:
        for call_id in list(self._open):
            self._end(call_id, "stopped")
        if self._agent:
            _finish(self._agent, error)
        self._agent = self._run_id = None

    def _start_agent(self, run: Run, state: State) -> "Span":
        if self._agent is None:
            agent, self._run_id = run.request.agent_id or "", run.id
            kind = "workflow" if state.profile.team and state.profile.team.is_workflow else "agent"
            known = {"gen_ai.operation.name": f"invoke_{kind}", f"gen_ai.{kind}.name": agent or None}
            name = f"invoke_{kind} {agent}".strip()
            self._agent = self._start_outermost(name, run, state, known | _output_type(state))
        return self._agent

    def _start_outermost(self, name: str, run: Run, state: State, facts: dict[str, Any]) -> "Span":
        from opentelemetry import trace

        anchor, caller = _anchors.get(_key(run, state)), trace.get_current_span().get_span_context()
        context, links = None, []
        if anchor and caller.is_valid and caller.trace_id != anchor.trace_id:
            links.append(trace.Link(anchor))  # Another request has resumed it, and the work is that one's.
        elif anchor:
            context = trace.set_span_in_context(trace.NonRecordingSpan(anchor))
        ids = {
            "gen_ai.conversation.id": self._thread,
            "stepwell.run.id": run.id,
            "stepwell.parent.run.id": run.request.parent_run_id,
            "stepwell.root.thread.id": run.request.lineage.root if run.request.lineage else None,
        }
        return self._tracer.start_span(name, context, attributes=_given(facts | ids), links=links)

    def _start(
        self, call_id: str, operation: str, subject: str, run: Run, state: State, facts: dict[str, Any]
    ) -> None:
        from opentelemetry import trace

        name = f"{operation} {subject}"
        facts = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._thread, **facts}
        self._end(call_id, "stopped")
        if run.request.tool_to_run:  # It is one call, and no agent's work.
            self._open[call_id] = self._start_outermost(name, run, state, facts)
            return
        self._open[call_id] = self._tracer.start_span(
            name,
            trace.set_span_in_context(self._start_agent(run, state)),
            trace.SpanKind.INTERNAL if call_id else trace.SpanKind.CLIENT,
            _given(facts),
        )

    def _start_chat(self, record: r.ModelRequested, state: State, run: Run) -> None:
        profile = state.profile
        name = profile.model(record.model_index)
        facts = _model(name) | _output_type(state)
        facts["gen_ai.conversation.compacted"] = state.first_turn > 0 or None
        for setting, attribute in _SETTINGS.items():
            facts[f"gen_ai.request.{attribute}"] = getattr(profile.settings, setting, None)
        if self._captures:
            # Only the newest turn: the rest is in earlier spans, and would make each step dearer.
            facts["gen_ai.input.messages"] = self._content([_message(state.turns[-1])])
            if profile.instructions:
                facts["gen_ai.system_instructions"] = self._content([_part(Text(profile.instructions))])
        self._start("", "chat", model_of(name), run, state, facts)

    def start_lookup(self, action: object, state: State) -> None:
        """No record marks the start of a model call that takes no turn, since asking again does no harm."""
        match action:
            case CompactMemory() if state.run:
                self._start_aside(action.model, state, {"stepwell.purpose": "summary"})
            case EvaluateMilestone() if state.run and action.request:
                facts = {"stepwell.purpose": "verdict", "stepwell.milestone.id": action.phase_id}
                self._start_aside(action.model, state, facts)

    def _start_aside(self, name: str, state: State, facts: dict[str, Any]) -> None:
        with _harmless():
            self._start("", "chat", model_of(name), state.active_run, state, facts | _model(name))

    def _end_chat(self, record: r.ModelReplied | r.ReplyHeld) -> None:
        reason = (
            "tool_call"
            if record.message.calls and record.finish == "complete"
            else _FINISH_REASONS[record.finish]
        )
        said = (
            self._content([{**_message(record.message), "finish_reason": reason}]) if self._captures else None
        )
        facts = {"gen_ai.response.finish_reasons": [reason], "gen_ai.output.messages": said}
        self._end("", None, facts | _usage(record.usage))

    def _start_tool(self, record: r.CallStarted | r.CallEnded, state: State) -> None:
        if (run := state.run or state.last) is None:
            return
        call = run.calls.get(record.call_id)
        facts = {
            "gen_ai.agent.name": None if run.request.tool_to_run else run.request.agent_id or None,
            "gen_ai.tool.name": record.tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": record.call_id,
            "gen_ai.tool.call.arguments": self._content(call.arguments) if call else None,
        }
        self._start(record.call_id, "execute_tool", record.tool, run, state, facts)

    def _end(self, call_id: str, error: str | None, facts: dict[str, Any] | None = None) -> None:
        if span := self._open.pop(call_id, None):
            span.set_attributes(_given(facts or {}))
            _finish(span, error)

    def _content(self, value: object) -> str | None:
        return as_text(_clipped(value)) if self._captures else None


@contextmanager
def _harmless() -> Iterator[None]:
    """The application's samplers and span processors run in here, and must not stop a run."""
    try:
        yield
    except Exception:
        log.exception("Tracing failed")


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _clipped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item) for item in value]
    return value[:MAX_CONTENT_CHARACTERS] if isinstance(value, str) else value


def _key(run: Run, state: State) -> str:
    """A caller may choose a root's run id, and the same one in two stores."""
    return run.id if run.request.lineage else f"{state.nonce} {run.id}"


def _model(name: str) -> dict[str, Any]:
    return {"gen_ai.provider.name": provider_of(name), "gen_ai.request.model": model_of(name)}


def _output_type(state: State) -> dict[str, Any]:
    return {"gen_ai.output.type": "json" if state.profile.output_schema else None}


def _finish(span: "Span", error: str | None) -> None:
    from opentelemetry.trace import StatusCode

    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    with _harmless():
        span.end()


def _given(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value is not None}


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "stepwell.usage.cost": usage.cost,
    }


def _message(message: Message) -> dict[str, Any]:
    return {
        "role": "tool" if message.results else message.role,
        "parts": [_part(part) for part in message.parts],
    }


def _part(part: Part) -> dict[str, Any]:
    match part:
        case ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.text}
        case Text() | Reasoning():
            return {"type": "text" if isinstance(part, Text) else "reasoning", "content": part.text}
        case File():  # An address may be signed, so that is left out with the content.
            facts = {"mime_type": part.media_type, "name": part.name, "size": part.size}
            return {"type": "file", "file_id": part.ref, **facts}
        case ProviderBlock():
            return {"type": "provider_block", "name": part.tool}
    return {"type": "image"}
