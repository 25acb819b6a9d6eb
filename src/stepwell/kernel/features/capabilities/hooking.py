"""Asking the hooks, and what follows from what they return."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stepwell.kernel.calls import planning, settling
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Lookup, Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.capabilities.actions import CallHooks, HooksReturned
from stepwell.kernel.features.capabilities.records import HookHalted, HooksRan
from stepwell.kernel.features.capabilities.state import Hooked, unchecked_parts
from stepwell.kernel.features.spooling.records import TextSpooled
from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.mail import Halt
from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.records import Noted, StateChanged
from stepwell.kernel.format.results import Error, Success
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.values import canonical, digest
from stepwell.kernel.loop import ending

MAX_OBJECTIONS = 3
_WITHHELD = Text("[Notice] A message of the user's was withheld here.", notice=True)


@dataclass
class Hooking(Lookup[HooksReturned]):
    action: CallHooks

    is_timed = True

    def answer(self, scope: Scope, run: Run, event: HooksReturned) -> Moves:
        if event.error is not None:  # No decision is recorded, so a run that continues this one asks again.
            yield from _halt(scope, run, Halt(Reason.AGENT_ERROR, event.error, event.level))
            return
        for ref, size in event.stored.items():
            yield TextSpooled(ref, size)
        if event.changes:
            yield StateChanged(event.changes)
        yield _record(scope.state, run, self.action, event)
        for name, text in event.notices:
            yield Noted(f"[Notice from {name}] {text}", "capability")
        call = run.calls.get(self.action.call.id) if self.action.call else None
        if event.stop is not None:
            yield from _halt(scope, run, Halt(Reason.STOPPED, event.stop, event.level))
        elif event.objection is not None:
            yield from _reject_answer(scope, run, event.objection)
        elif call and call.status == "queued" and isinstance(event.result, Success):
            yield from settling.succeed(scope, run, call, event.result)
        elif call and call.status == "queued" and isinstance(event.result, Error):
            yield from settling.close(scope, run, call, "error", event.result.message)
        elif call and self.action.call and self.action.hook == "before_tool":
            # It starts with just what the hooks saw. Another check could draw other defaults.
            yield from planning.start_cleared(scope, run, {call.id: self.action.call.arguments})


def _halt(scope: Scope, run: Run, halt: Halt) -> Moves:
    yield HookHalted(halt)
    yield from ending.stop(scope, run, halt.reason, halt.error)


def ask(scope: Scope, run: Run, hook: Hook, **shown: Any) -> Moves:
    """One lookup is out at a time. If this one must wait, the loop comes back to it."""
    if scope.config is None:
        yield from scope.load_agent(run)
    elif scope.lookup is None:
        lookup = Hooking(CallHooks("", hook, **shown))
        yield replace(lookup.action, id=scope.ask(lookup))


def _record(state: State, run: Run, asked: CallHooks, event: HooksReturned) -> HooksRan:
    ran = HooksRan(asked.hook, asked.call.id if asked.call else "")
    if asked.hook == "before_tool" and asked.call:
        return replace(ran, digest=digest(asked.call.arguments))
    if asked.hook == "on_answer":
        is_rejected = event.objection is not None or event.stop is not None
        return replace(ran, is_rejected=is_rejected, text_seqs=() if is_rejected else run.text_seqs)
    if asked.hook == "before_model":
        return replace(ran, is_rejected=bool(state.inbox))
    if asked.hook != "on_input":
        return ran
    if state.profile.team and state.profile.team.is_workflow:
        is_same = canonical(event.inputs or asked.inputs) == canonical(asked.inputs)
        return replace(ran, is_rejected=event.stop is not None, input=None if is_same else event.inputs[0])
    parts, ran = unchecked_parts(state), replace(ran, replaced=event.replaced)
    if event.stop is not None:  # Otherwise the thread's next run would show the model what was stopped.
        return replace(ran, texts=tuple((*place, _WITHHELD) for place in parts))
    texts = {place: part.text for place, part in parts.items() if isinstance(part, Text)}
    given = zip(texts, event.inputs, strict=False)
    return replace(ran, texts=tuple((*place, Text(text)) for place, text in given if text != texts[place]))


def _reject_answer(scope: Scope, run: Run, objection: str) -> Moves:
    if run.has_model:
        yield Noted(
            f"[Notice] Your answer was not accepted. Mend this, then answer again. {objection}", "capability"
        )
    if not run.has_model or Hooked.of(run).objections >= MAX_OBJECTIONS:
        error = (
            f"A capability rejected the answer {Hooked.of(run).objections} time(s). It last said: {objection}"
        )
        yield from ending.stop(scope, run, Reason.INVALID_OUTPUT, error)
