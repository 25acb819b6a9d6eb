"""A child with no model, which makes one call for a node."""

from stepwell.kernel.calls import approvals, planning, settling
from stepwell.kernel.core import history
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.core.transitions import route
from stepwell.kernel.features.children.actions import SendMail
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.workflows.records import ErrandBegun
from stepwell.kernel.format.graph import FROM_PARENT, MAX_VALUE_BYTES
from stepwell.kernel.format.mail import Notice
from stepwell.kernel.format.records import OutputAccepted
from stepwell.kernel.format.results import Success
from stepwell.kernel.format.run_result import Output, Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import Json, canonical
from stepwell.kernel.loop import ending


def take_step(scope: Scope, run: Run) -> Moves:
    if ended := Family.of(run).own_call:
        reason, error = (Reason.ANSWER, None) if ended.status == "done" else (Reason.NODE_FAILED, ended.text)
        yield from ending.end(scope, run, reason, error, via=LoopState.CONTINUE)
    elif scope.config is None:
        yield from scope.load_agent(run)
    else:
        states = route(run, LoopState.TOOL_PLANNING)
        yield ErrandBegun(history.call_id(scope.state, 0), run.request.tool_to_run, states=states)
        yield from planning.plan(scope, run)


def take_result(scope: Scope, run: Run, call: Call, success: Success) -> Moves:
    """No model reads this. Its node wants the value itself."""
    value = (success.exports or None) if success.output is None else success.output
    if len(canonical(value)) > MAX_VALUE_BYTES:
        problem = f"{call.tool} ran to its end, but a node's result may have only {MAX_VALUE_BYTES:,} bytes."
        yield from settling.settle(call, "unreadable", problem)
    else:
        yield OutputAccepted(Output(value))
        yield from settling.record_success(scope, call, success, "Done.")


def relay(scope: Scope, notice: Notice) -> Moves:
    """A tool run that starts an agent stands between that agent and its parent, and passes on their
    messages."""
    run = scope.state.run
    if run and run.request.tool_to_run and notice.in_tree:
        is_down = notice.source == FROM_PARENT
        for thread in Family.of(run).children if is_down else [run.request.parent_thread_id or ""]:
            yield SendMail(thread, notice)


def ask_a_person(scope: Scope, run: Run, call: Call, arguments: dict[str, Json]) -> Moves:
    if call.answers:
        yield from settling.succeed(scope, run, call, Success(output=call.answers[-1]))
    else:
        yield from approvals.open_item(scope, run, call, "question", arguments["question"], arguments)
