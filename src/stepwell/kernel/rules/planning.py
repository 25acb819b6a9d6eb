"""Which of a step's calls may start.

A call starts only in answer to a check, so its arguments and the rules are always fresh: after a
wait, a retry or a deploy, it is checked again.
"""

from stepwell.kernel import records as r
from stepwell.kernel.actions import Candidate, CheckCalls, ExecuteTools, Invocation
from stepwell.kernel.config import VERDICTS, Verdict
from stepwell.kernel.inputs import CallsChecked, Finding, Match
from stepwell.kernel.rules import (
    answers,
    closing,
    delegation,
    doubts,
    entry,
    inheritance,
    locks,
    remembering,
    setup,
    waiting,
    workflows,
)
from stepwell.kernel.run_result import INPUT_CHECK
from stepwell.kernel.scope import Moves, Scope, enter, move
from stepwell.kernel.state import Call, Run
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import Json, canonical

_BUSY = ("running", "reconciling")
_MOST_CHANGES = 3
_HARMLESS = ("message", "cancel", "tell", "ask")


def plan(scope: Scope, run: Run) -> Moves:
    """Ask for a check of the calls whose turn it is, and sum the calls up in the loop state."""
    # All are checked at first, so that a person sees every approval of the step at once.
    due = startable(scope, run) if run.screened else [c for c in run.calls.values() if c.status == "queued"]
    if due and run.is_resting:
        scope.wants.add("call")
        due = []
    statuses = {call.status for call in run.calls.values()}
    if "running" in statuses:
        summary = LoopState.TOOL_EXECUTION
    elif "faulted" in statuses or "reconciling" in statuses:
        summary = LoopState.RECOVERY
    elif due or (scope.spooling and "delegated" in statuses):
        summary = LoopState.TOOL_PLANNING
    elif any(item.kind == "approval" for item in run.pending):
        summary = LoopState.APPROVAL
    else:
        summary = LoopState.WAITING_FOR_RESUME
    if run.state is not summary:
        yield from move(run, summary)
    if scope.config is None:
        if due or "faulted" in statuses:
            yield from setup.load(scope, run)
    elif due and scope.lookup_id is None:
        yield check(scope, run, due)


def check(scope: Scope, run: Run, calls: list[Call]) -> CheckCalls:
    views = inheritance.views(scope.state, run)
    return CheckCalls(scope.new_lookup(), tuple([candidate(call) for call in calls]), views)


def startable(scope: Scope, run: Run) -> list[Call]:
    """Reads go together. Any other call waits for all before it, and all after it wait for it."""
    room = (scope.limits.parallel_calls or 1) - len([x for x in run.calls.values() if x.status in _BUSY])
    ready: list[Call] = []
    first = True
    for call in run.calls.values():
        if call.status == "ended":
            continue
        reads = call.effect == "read" and call.tool in (scope.state.profile.reads or ())
        if (reads or first) and call.status == "queued" and call.retry_at <= scope.now and len(ready) < room:
            ready.append(call)
        if not reads:
            break
        first = False
    return ready


def candidate(call: Call) -> Candidate:
    if call.edit is not None:
        before = (*call.before_edits, (call.written or {}, call.arguments or {}))
        return Candidate(call.id, call.tool, call.edit, before_edits=before)
    written = call.written or {}
    return Candidate(
        call.id, call.tool, written, call.arguments, call.text, call.before_edits, call.superseded
    )


def invocation(call: Call, *, reconcile: bool = False) -> Invocation:
    return Invocation(
        call.reconcile_id if reconcile else call.action_id,
        candidate(call),
        call.effect,
        call.idempotency_key,
        call.attempt,
        call.answers,
        call.approved,
        reconcile,
        call.memo,
        call.approved_by,
    )


def on_checked(scope: Scope, event: CallsChecked) -> Moves:
    run = scope.state.run
    if run is None or event.action_id != scope.lookup_id:
        return
    scope.lookup_id = None
    if not run.calls:
        for finding in event.findings[:1]:
            if finding.call_id == INPUT_CHECK:
                yield from entry.judge(scope, run, finding)
            elif run.workflow:
                yield from workflows.judge_result(scope, run, finding)
            elif run.finish == "complete":
                yield from answers.judge_text(scope, run, finding)
        return
    cleared: dict[str, dict[str, Json]] = {}
    for finding in event.findings:
        call = run.calls.get(finding.call_id)
        if call and call.status == "queued" and answers.is_final(scope, call):
            yield from answers.judge_call(scope, run, call, finding)
        elif call and call.status == "queued":
            yield from _judge(scope, run, call, finding)
            if call.status == "queued":
                cleared[call.id] = finding.arguments
    started: list[Invocation] = []
    for call in startable(scope, run):
        if call.id in cleared:
            yield from _start(scope, run, call, cleared[call.id])
            if call.status == "running":
                started.append(invocation(call))
    if started:
        yield ExecuteTools(tuple(started))


def _judge(scope: Scope, run: Run, call: Call, finding: Finding) -> Moves:
    """Close the call, or make it wait. A call that is still queued afterwards may start."""
    verdict, reasons = _verdict(scope, run, call.tool, finding)
    problem = finding.problem
    if call.tool not in scope.tools:
        problem = (
            f"there is no tool named {call.tool!r}. The tools are: {', '.join(sorted(scope.tools)) or 'none'}"
        )
    changed = call.arguments is not None and canonical(finding.arguments) != canonical(call.arguments)
    effect = closing.effect_of(scope, call)
    repeats_a_doubt = call.unknown and not call.vouched and effect != "read"

    if repeats_a_doubt and (effect == "write" or problem or changed or verdict == "deny"):
        reason = f"{call.tool} was cut off, and has changed so that it cannot safely be called again."
        edited = call.edit is not None and not problem and _only_adds_defaults(call.edit, finding.arguments)
        yield from waiting.open_item(
            scope, run, call, "uncertain", reason, finding.arguments if edited else None
        )
    elif problem and call.edit is not None and call.tool in scope.tools:
        reason = f"The edited arguments are invalid ({problem}), so nothing ran. Decide again."
        yield from waiting.open_item(scope, run, call, "approval", reason, request=call.request)
    elif problem:
        yield from closing.close(scope, run, call, "error", f"The call was not run: {problem.rstrip('.')}.")
    elif verdict == "deny":
        yield from closing.close(scope, run, call, "denied", f"The call was denied. {' '.join(reasons)}")
    elif call.edit is not None:
        # The person wrote these, so no rule need ask them, provided that they are what the tool gets.
        gains = call.edit_is_exact and not _only_adds_defaults(finding.arguments, call.edit)
        if gains or not _only_adds_defaults(call.edit, finding.arguments):
            reason = "Validation changed the edited arguments to these, so nothing ran. Decide again."
            yield from waiting.open_item(scope, run, call, "approval", reason, finding.arguments)
    elif call.gated and changed and len(call.superseded) >= _MOST_CHANGES:
        text = "The call was not run: its arguments changed each time that they were approved."
        yield from closing.close(scope, run, call, "error", text)
    elif call.gated and changed:
        reason = " ".join(["The arguments have changed since they were approved.", *reasons])
        yield from waiting.open_item(scope, run, call, "approval", reason, finding.arguments, asked=reasons)
    elif verdict == "ask" and not call.edited and not set(reasons) <= set(call.granted):
        reason = " ".join(reasons)
        yield from waiting.open_item(scope, run, call, "approval", reason, finding.arguments, asked=reasons)


def _only_adds_defaults(given: Json, validated: Json) -> bool:
    if isinstance(given, dict) and isinstance(validated, dict):
        return all(
            key in validated and _only_adds_defaults(item, validated[key]) for key, item in given.items()
        )
    if isinstance(given, list | tuple) and isinstance(validated, list | tuple):
        return len(given) == len(validated) and all(map(_only_adds_defaults, given, validated))
    return bool(given == validated) and isinstance(given, bool) == isinstance(validated, bool)


def _verdict(scope: Scope, run: Run, tool: str, finding: Finding) -> tuple[Verdict, tuple[str, ...]]:
    """The strictest of the rules that match, and their reasons."""
    matches, config, spec = finding.matches, scope.config, scope.tools.get(tool)
    defaults: tuple[Verdict, ...] = (config.default_rule, *config.inherited_rules) if config else ("ask",)
    if spec and (spec.offered != "always" or spec.role in _HARMLESS):
        defaults = ()  # It reads only what the model could have seen anyway, or reaches only its own tree.
    for level, default in enumerate(defaults):  # No agent's rule lifts the default of another.
        if default != "allow" and all(x.from_tool or x.level != level for x in finding.matches):
            matches += (Match(default, "No rule allows it."),)
    if why := locks.why_locked(scope.state, run, tool):
        matches += (Match("deny", why),)
    if not matches:
        return "allow", ()
    verdict = max((match.verdict for match in matches), key=VERDICTS.index)
    return verdict, tuple(dict.fromkeys(match.reason for match in matches if match.verdict == verdict))


def _start(scope: Scope, run: Run, call: Call, arguments: dict[str, Json]) -> Moves:
    if run.terms.frontend_tools and any(schema.name == call.tool for schema in run.terms.frontend_tools):
        yield from waiting.open_item(
            scope, run, call, "frontend_tool", "The client runs this tool.", arguments
        )
        return
    if role := scope.tools[call.tool].role:
        yield from delegation.start(scope, run, call, role, arguments)
        return
    if remembering.is_memory_call(scope, call):
        yield from remembering.start(scope, call, arguments)
        return
    effect, twin = closing.effect_of(scope, call), doubts.twin(scope.state, call, arguments)
    if twin and not (effect == twin.effect == "idempotent"):
        reason = f"An earlier call of {call.tool} with these arguments may or may not have taken effect."
        yield from waiting.open_item(scope, run, call, "uncertain", reason, arguments, twin=twin)
        return
    if reason := doubts.why_ask(scope.state, run, call, effect):
        yield from waiting.open_item(scope, run, call, "uncertain", reason, arguments, twin=twin)
        return
    on_record = call.written if call.arguments is None else call.arguments
    news = None if canonical(arguments) == canonical(on_record) else arguments
    if run.state is LoopState.TOOL_EXECUTION:
        states: tuple[LoopState, ...] = ()
    else:
        states = enter(run, LoopState.TOOL_PLANNING, LoopState.TOOL_EXECUTION)
    yield r.CallStarted(call.id, call.tool, effect, news, twin, states=states)
