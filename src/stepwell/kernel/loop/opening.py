"""A driver takes the thread, and finds what the last one left open."""

from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import Opened
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slices
from stepwell.kernel.core.transitions import enter
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.format.mail import Tick
from stepwell.kernel.format.records import CallFaulted, Recovered, ThreadCreated
from stepwell.kernel.format.results import Fault
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.loop import handlers


def on_opened(scope: Scope, event: Opened) -> Moves:
    state = scope.state
    if state.seq and event.thread != state.thread:
        raise IllegalInput(f"this is the journal of thread {state.thread!r}")
    scope.opened, scope.moving = True, False
    scope.forget_config()
    scope.held_results, scope.slices = set(), Slices()
    scope.delivering = {delivery.action.id for delivery in state.outbox}.intersection(event.alive)
    if not state.seq:
        yield ThreadCreated(event.thread, event.nonce)
    if run := state.run:
        lost = tuple(action_id for action_id in run.open_actions() if action_id not in event.alive)
        if lost or (event.crashed and not run.parked):
            # A request that has outlived the crash of another holder is still streaming.
            states = () if run.model_call_id in event.alive else enter(run, LoopState.RECOVERY)
            yield Recovered(lost, event.crashed, states=states)
        for call in run.calls.values():
            if call.status == "running" and call.action_id in lost:
                yield CallFaulted(
                    call.id, Fault("crash", f"The process stopped while {call.tool} was running.")
                )
    if event.crashed:
        yield from handlers.after_crash(scope)


def on_tick(scope: Scope, event: Tick) -> Moves:
    scope.moving = True
    yield from ()
