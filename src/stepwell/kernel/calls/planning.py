"""Which of a step's calls may start.

A call starts only in answer to a check, so its arguments and the rules are always fresh: after a
wait, a retry or a deploy, it is checked again.
"""

from fnmatch import fnmatchcase

from stepwell.kernel.calls import approvals, consent, repeats, settling
from stepwell.kernel.core.actions import Candidate, CheckCalls, ExecuteTools, Invocation
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import CallsChecked, Finding, Match
from stepwell.kernel.core.scope import Lookup, Scope
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.core.transitions import enter, move
from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.config import HANDOFF_PREFIX, VERDICTS, Verdict
from stepwell.kernel.format.records import CallStarted
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import Json, canonical

_BUSY = ("running", "reconciling")
_MOST_CHANGES = 3


def plan(scope: Scope, run: Run) -> Moves:
    """Ask for a check of the calls whose turn it is, and sum the calls up in the loop state."""
    # All are checked at first, so that a person sees every approval of the step at once.
    due = startable(scope, run) if run.screened else [c for c in run.calls.values() if c.status == "queued"]
    if due and scope.features.holds_calls(scope, run):
        due = []
    statuses = {call.status for call in run.calls.values()}
    if "running" in statuses:
        summary = LoopState.TOOL_EXECUTION
    elif "faulted" in statuses or "reconciling" in statuses:
        summary = LoopState.RECOVERY
    elif due or (scope.held_results and "delegated" in statuses):
        summary = LoopState.TOOL_PLANNING
    elif any(item.kind == "approval" for item in run.pending):
        summary = LoopState.APPROVAL
    else:
        summary = LoopState.WAITING_FOR_RESUME
    if run.state is not summary:
        yield from move(run, summary)
    if scope.config is None:
        if due or "faulted" in statuses:
            yield from scope.load_agent(run)
    elif due and scope.lookup is None:
        views = tuple(scope.features.rule_views(scope.state, run))
        calls = tuple([candidate(call) for call in due])
        yield CheckCalls(scope.ask(CheckingCalls()), calls, views, scope.state.untrusted is not None)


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


class CheckingCalls(Lookup[CallsChecked]):
    holds_the_turn = False

    def answer(self, scope: Scope, run: Run, event: CallsChecked) -> Moves:
        cleared: dict[str, dict[str, Json]] = {}
        for finding in event.findings:
            if (call := run.calls.get(finding.call_id)) and call.status == "queued":
                judged = scope.features.judge_call(scope, run, call, finding)
                yield from _judge(scope, run, call, finding) if judged is None else judged
                if call.status == "queued":
                    cleared[call.id] = finding.arguments
        yield from start_cleared(scope, run, cleared)


def start_cleared(scope: Scope, run: Run, cleared: dict[str, dict[str, Json]]) -> Moves:
    """Start the calls whose turn it is.

    `cleared` has the arguments of each that has just passed its check.
    """
    started: list[Invocation] = []
    for call in startable(scope, run):
        if call.id in cleared:
            yield from _start(scope, run, call, cleared[call.id])
            if call.status == "running":
                started.append(invocation(call))
    if started:
        yield ExecuteTools(tuple(started))


def why_locked(scope: Scope, run: Run, tool: str) -> str | None:
    for pattern, why in scope.features.locks(scope.state, run):
        if fnmatchcase(tool, pattern) or fnmatchcase(tool.removeprefix(HANDOFF_PREFIX), pattern):
            return why
    return None


def _judge(scope: Scope, run: Run, call: Call, finding: Finding) -> Moves:
    """Close the call, or make it wait. A call that is still queued afterwards may start."""
    verdict, reasons = _verdict(scope, run, call.tool, finding)
    problem = finding.problem
    if call.tool not in scope.tools:
        names = ", ".join(sorted(name for name, spec in scope.tools.items() if not spec.is_searchable))
        problem = f"there is no tool named {call.tool!r}. The tools are: {names or 'none'}"
    changed = call.arguments is not None and canonical(finding.arguments) != canonical(call.arguments)
    effect = settling.effect_of(scope, call)
    repeats_unknown = call.unknown and not call.vouched and effect != "read"

    if repeats_unknown and (effect == "write" or problem or changed or verdict == "deny"):
        reason = f"{call.tool} was cut off, and has changed so that it cannot safely be called again."
        edited = call.edit is not None and not problem and _only_adds_defaults(call.edit, finding.arguments)
        yield from approvals.open_item(
            scope, run, call, "uncertain", reason, finding.arguments if edited else None
        )
    elif problem and call.edit is not None and call.tool in scope.tools:
        reason = f"The edited arguments are invalid ({problem}), so nothing ran. Decide again."
        yield from approvals.open_item(
            scope, run, call, "approval", reason, request=call.request, quorums=call.quorums
        )
    elif problem:
        yield from settling.close(scope, run, call, "error", f"The call was not run: {problem.rstrip('.')}.")
    elif verdict == "deny":
        yield from settling.close(scope, run, call, "denied", f"The call was denied. {' '.join(reasons)}")
    elif verdict == "ask" and consent.lacks_a_requester(run, finding):
        yield from settling.close(scope, run, call, "denied", f"The call was denied. {consent.NO_REQUESTER}")
    elif verdict == "ask" or call.gated or scope.state.untrusted:
        need = consent.need_of(scope, run, call, finding, reasons if verdict == "ask" else ())
        yield from _check_consent(scope, run, call, finding, need, changed)


def _check_consent(
    scope: Scope, run: Run, call: Call, finding: Finding, need: consent.Need, changed: bool
) -> Moves:
    """What people approved must be what the tool gets."""
    if call.edit is not None:
        gains = call.edit_is_exact and not _only_adds_defaults(finding.arguments, call.edit)
        if gains or not _only_adds_defaults(call.edit, finding.arguments):
            opening = "Validation changed the edited arguments to these, so nothing ran. Decide again."
            yield from consent.ask(scope, run, call, finding, need._replace(reasons=()), opening)
        else:
            yield from consent.seek(scope, run, call, finding, need)
    elif call.gated and changed and len(call.superseded) >= _MOST_CHANGES:
        text = "The call was not run: its arguments changed each time that they were approved."
        yield from settling.close(scope, run, call, "error", text)
    elif call.gated and changed:
        opening = "The arguments have changed since they were approved."
        yield from consent.ask(scope, run, call, finding, need, opening)
    else:
        yield from consent.seek(scope, run, call, finding, need)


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
    config, spec = scope.config, scope.tools.get(tool)
    defaults: tuple[Verdict, ...] = (config.default_rule, *config.inherited_rules) if config else ("ask",)
    locked = why_locked(scope, run, tool)
    return strictest(finding.matches, () if spec and spec._is_harmless else defaults, locked)


def strictest(
    matches: tuple[Match, ...], defaults: tuple[Verdict, ...], why_locked: str | None = None
) -> tuple[Verdict, tuple[str, ...]]:
    """`defaults` has the `default_rule` of the agent, and of each above it."""
    given = matches
    for level, default in enumerate(defaults):  # No agent's rule lifts the default of another.
        if default != "allow" and all(x.from_tool or x.level != level for x in given):
            matches += (Match(default, "No rule allows it."),)
    if why_locked:
        matches += (Match("deny", why_locked),)
    if not matches:
        return "allow", ()
    verdict = max((match.verdict for match in matches), key=VERDICTS.index)
    return verdict, tuple(dict.fromkeys(match.reason for match in matches if match.verdict == verdict))


def _start(scope: Scope, run: Run, call: Call, arguments: dict[str, Json]) -> Moves:
    """Every call takes this one path, whoever runs its tool."""
    if (held := scope.features.hold_call(scope, run, call, arguments)) is not None:
        yield from held
    elif (role := scope.tools[call.tool].role) == "client":
        reason = "The client runs this tool."
        yield from approvals.open_item(scope, run, call, "frontend_tool", reason, arguments)
    elif role:
        try:
            yield from scope.features.tools[role](scope, run, call, arguments)
        except UsageError as error:  # It is raised before anything is recorded.
            yield from settling.settle(call, "error", f"The call was not run. {error}")
    else:
        yield from _start_function(scope, run, call, arguments)


def _start_function(scope: Scope, run: Run, call: Call, arguments: dict[str, Json]) -> Moves:
    effect, twin = settling.effect_of(scope, call), repeats.twin(scope.state, call, arguments)
    if twin and not (effect == twin.effect == "idempotent"):
        yield from repeats.ask_about(scope, run, call, arguments, twin)
        return
    if caution := repeats.why_ask(scope, run, call, effect):
        yield from approvals.open_item(scope, run, call, "uncertain", caution, arguments, twin=twin)
        return
    on_record = call.written if call.arguments is None else call.arguments
    news = None if canonical(arguments) == canonical(on_record) else arguments
    if run.state is LoopState.TOOL_EXECUTION:
        states: tuple[LoopState, ...] = ()
    else:
        states = enter(run, LoopState.TOOL_PLANNING, LoopState.TOOL_EXECUTION)
    spec = scope.tools[call.tool]
    yield CallStarted(
        call.id, call.tool, effect, news, twin, spec.changes_files, spec.is_untrusted, states=states
    )
