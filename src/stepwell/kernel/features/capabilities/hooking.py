"""Asking the hooks, and what follows from what they return."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stepwell.kernel.calls import approvals, planning, repeats, settling
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Lookup, Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.core.transitions import route
from stepwell.kernel.features.capabilities.actions import CallHooks, Headroom, HookedCall, HooksReturned
from stepwell.kernel.features.capabilities.records import (
    AnswerRewritten,
    CallRewritten,
    HookHalted,
    HooksRan,
    Paused,
)
from stepwell.kernel.features.capabilities.results import WITHHELD, Unscreened
from stepwell.kernel.features.capabilities.state import Hooked, is_workflow, unchecked_parts
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.features.spooling.records import TextSpooled
from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.mail import Halt
from stepwell.kernel.format.messages import File, Text, ToolResult
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.pending import Checked
from stepwell.kernel.format.records import Moved, Noted, OutputAccepted, StateChanged
from stepwell.kernel.format.results import Error, Success
from stepwell.kernel.format.run_result import Output, Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import as_text, canonical, digest
from stepwell.kernel.loop import ending, limits

MAX_OBJECTIONS = 3
_WITHHELD = Text("[Notice] A message of the user's was withheld here.", notice=True)


@dataclass
class Hooking(Lookup[HooksReturned]):
    action: CallHooks
    is_timed = True

    def answer(self, scope: Scope, run: Run, event: HooksReturned) -> Moves:
        asked = self.action
        if event.error is not None:  # No decision is recorded, so a run that continues this one asks again.
            yield from _halt(scope, run, Halt(event.reason, event.error, event.level), event.by_model)
            return
        for ref, size in event.stored.items():
            yield TextSpooled(ref, size)
        if event.changes:
            yield StateChanged(event.changes)
        if event.rewrite and asked.hook == "on_answer":
            yield from _rewrite_answer(scope.state, run, event.rewrite)
        yield replace(_record(scope.state, run, asked, event), by_model=event.by_model)
        for name, text in event.notices:
            yield Noted(f"[Notice from {name}] {text}", "capability")
        if event.stop is not None:
            yield from _halt(scope, run, Halt(Reason.STOPPED, event.stop, event.level), {})
        elif event.objection is not None:
            yield from _reject_answer(scope, run, event.objection)
        elif asked.hook == "before_tool" and asked.call:
            yield from _go_on_with_call(scope, run, asked.call, event)
        elif event.question is not None:
            yield from ask_a_person(scope, run, asked.hook, event.question)


def _go_on_with_call(scope: Scope, run: Run, shown: HookedCall, event: HooksReturned) -> Moves:
    if (call := run.calls.get(shown.id)) is None or call.status != "queued":
        return
    if isinstance(event.result, Success):
        yield from settling.succeed(scope, run, call, event.result)
    elif isinstance(event.result, Error):
        yield from settling.close(scope, run, call, "error", event.result.message)
    elif event.rewrite:
        yield CallRewritten(call.id, event.rewrite.value)
    elif event.question is not None:
        caution = repeats.why_ask(scope, run, call, settling.effect_of(scope, call))
        reason = f"{event.question} {caution}" if caution else event.question
        yield from approvals.open_item(scope, run, call, "approval", reason, shown.arguments, asked_by="hook")
    else:  # It starts with just what the hooks saw. Another check could draw other defaults.
        yield from planning.start_cleared(scope, run, {call.id: shown.arguments})


def _rewrite_answer(state: State, run: Run, answer: Output) -> Moves:
    is_typed = run.output is not None
    if run.has_model:
        yield AnswerRewritten(state.model_attempts, as_text(answer.value))
    if is_typed:
        yield OutputAccepted(answer)


def _halt(scope: Scope, run: Run, halt: Halt, by_model: dict[str, Usage]) -> Moves:
    yield HookHalted(halt, by_model)
    yield from ending.stop(scope, run, halt.reason, halt.error)


def ask(scope: Scope, run: Run, hook: Hook, **shown: Any) -> Moves:
    """One lookup is out at a time. If this one must wait, the loop comes back to it."""
    if scope.config is None:
        yield from scope.load_agent(run)
    elif scope.lookup is None:
        action = CallHooks("", hook, headroom=_headroom(scope, run), **shown)
        paused = Hooked.of(run).paused.get(action.call.id if action.call else hook)
        if paused and paused.digest in ("", _digest_of(scope.state, run, action)):
            action = replace(action, passed=paused.passed)
        yield replace(action, id=scope.ask(Hooking(action)))


def _headroom(scope: Scope, run: Run) -> tuple[Headroom, ...]:
    bounds = (
        (Reason.TOKEN_LIMIT, "tokens", scope.limits.tokens, run.total_usage.total_tokens),
        (Reason.COST_LIMIT, "cost", scope.limits.cost, run.total_usage.cost or 0.0),
    )
    return tuple(
        Headroom(reason, limit - used, limits.reached(run, name, limit))
        for reason, name, limit, used in bounds
        if limit
    )


def _digest_of(state: State, run: Run, asked: CallHooks) -> str:
    """It tells whether the hooks are being shown what they have passed before, and nothing more."""
    if asked.hook == "on_input":
        return digest(list(unchecked_parts(state)))
    return digest(asked.call.arguments) if asked.call and asked.hook == "before_tool" else ""


def _record(state: State, run: Run, asked: CallHooks, event: HooksReturned) -> HooksRan:
    ran = HooksRan(asked.hook, asked.call.id if asked.call else "")
    if event.question is not None:
        ran = replace(ran, paused=Paused(event.passed, _digest_of(state, run, asked)))
    if asked.hook == "before_tool" and asked.call:
        if event.rewrite:
            return replace(ran, paused=Paused(event.passed))
        return replace(ran, digest=digest(asked.call.arguments), passed=() if ran.paused else event.passed)
    if asked.hook == "on_result" and event.result:
        is_error = isinstance(event.result, Error)
        text = (
            f"{WITHHELD} {event.result.message}" if isinstance(event.result, Error) else event.result.output
        )
        return replace(ran, result=ToolResult(ran.call_id, as_text(text).strip(), is_error=is_error))
    if asked.hook == "on_answer":
        is_rejected = event.objection is not None or event.stop is not None
        return replace(
            ran, is_rejected=is_rejected, text_seqs=() if is_rejected or ran.paused else run.text_seqs
        )
    if asked.hook == "before_model":
        return replace(ran, is_rejected=bool(state.inbox))
    return _of_input(state, ran, asked, event) if asked.hook == "on_input" else ran


def _of_input(state: State, ran: HooksRan, asked: CallHooks, event: HooksReturned) -> HooksRan:
    ran = replace(ran, replaced=event.replaced)
    if event.stop is not None:
        return _input_withheld(state, ran)
    if is_workflow(state):
        is_same = canonical(event.inputs or asked.inputs) == canonical(asked.inputs)
        return replace(ran, input=None if is_same else event.inputs[0])
    parts = unchecked_parts(state)
    texts = {place: part.text for place, part in parts.items() if isinstance(part, Text)}
    files = [place for place, part in parts.items() if isinstance(part, File)]
    given = [*zip(texts, event.inputs, strict=False), *zip(files, event.file_texts, strict=False)]
    new = [(*place, Text(text)) for place, text in given if text not in (None, texts.get(place))]
    return replace(ran, texts=tuple(new))


def _input_withheld(state: State, ran: HooksRan) -> HooksRan:
    """Otherwise the thread's next run would show the model what was stopped."""
    if is_workflow(state):
        return replace(ran, is_rejected=True)
    return replace(ran, texts=tuple((*place, _WITHHELD) for place in unchecked_parts(state)))


def long_inputs(state: State) -> dict[str, int]:
    """The size of each stored text that an unchecked message may be the preview of, by its ref."""
    texts = [part.text for part in unchecked_parts(state).values() if isinstance(part, Text)]
    return {ref: size for ref, size in Spools.of(state).sizes.items() if any(ref in x for x in texts)}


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


def ask_a_person(scope: Scope, run: Run, hook: Hook, question: str) -> Moves:
    """The item shows what waits, as the hooks so far have left it."""
    state, shown = scope.state, dict[str, Any]()
    about: Checked = "input" if hook == "on_input" else "result" if hook == "on_result" else "answer"
    if about == "answer":
        shown["answer"] = run.output.value if run.output else run.text
    elif about == "result":
        call = Unscreened.of(state).calls[0]
        shown = {"tool": call.tool, "arguments": call.arguments, "result": call.result and call.result.text}
    elif is_workflow(state):
        shown["input"] = run.input
    else:
        parts = unchecked_parts(state).values()
        shown["input"] = "\n\n".join(part.text for part in parts if isinstance(part, Text))
        shown |= {"files": files} if (files := [x.ref for x in parts if isinstance(x, File)]) else {}
    yield from approvals.open_item(
        scope, run, None, "approval", question, shown, asked_by="hook", about=about
    )
    if states := route(run, LoopState.APPROVAL):
        yield Moved(states=states)


def on_decision(scope: Scope, run: Run, about: Checked, refusal: str | None) -> Moves:
    """After an approval the later capabilities have their say."""
    state, why = scope.state, f"A person did not approve it.{refusal}"
    if about == "result":
        held = Unscreened.of(state)
        call_id = held.calls[0].id
        if refusal is not None:
            yield HooksRan(
                "on_result", call_id, result=ToolResult(call_id, f"{WITHHELD} {why}", is_error=True)
            )
        elif call_id in held.questions:
            yield HooksRan("on_result", call_id)
    elif refusal is not None and about == "answer":
        yield HooksRan("on_answer", is_rejected=True)
        yield from _reject_answer(scope, run, why)
    elif refusal is not None:
        yield _input_withheld(state, HooksRan("on_input", replaced=tuple(long_inputs(state))))
        yield from _halt(scope, run, Halt(Reason.STOPPED, f"The input was not approved.{refusal}"), {})
