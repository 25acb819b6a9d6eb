"""The one way in which a call gets its result."""

from stepwell.kernel.core.actions import StoreTexts
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.core.transitions import enter
from stepwell.kernel.format.config import EFFECTS, Effect
from stepwell.kernel.format.files import File
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.records import CallEnded, CallStatus, FilesChanged, PendingClosed, StateChanged
from stepwell.kernel.format.results import Success
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import Json, as_text, canonical, digest

MAX_RESULT_CHARACTERS = 8_000_000
MAX_WORKING_SET_KEYS = 10_000
MAX_EXPORT_BYTES = 1_000_000


def effect_of(scope: Scope, call: Call) -> Effect:
    """The stricter of what the call was started as and what its tool is now."""
    spec = scope.tools.get(call.tool) if scope.config else None
    return spec.effect if spec and EFFECTS.index(spec.effect) > EFFECTS.index(call.effect) else call.effect


def fingerprints(call: Call, arguments: dict[str, Json] | None) -> tuple[str, ...]:
    """There are two, so that neither a random default nor another spelling hides that a call is a repeat."""
    return tuple(dict.fromkeys(digest([call.tool, given]) for given in (arguments, call.written)))


def withdraw(call: Call) -> Moves:
    if call.waiting:
        yield PendingClosed(call.waiting.item.id, "withdrawn")


def shown(success: Success, call: Call | None = None) -> str:
    """The text that the model reads.

    Providers refuse an empty result, and "Done." would mislead after a read.
    """
    value = (success.exports or None) if success.output is None else success.output
    if value is not None:
        return as_text(value) or "[The result is empty.]"
    if call and (call.status == "delegated" or (call.attempt and call.effect == "read")):
        if not success.images:
            return "[The result is null.]"
        is_a_file = any(isinstance(x, File) and not x._was_image for x in success.images)
        return "[The result is a file.]" if is_a_file else "[The result is an image.]"
    return "Done."


def read_success(state: State, success: Success, text: str) -> tuple[str, dict[str, Json]]:
    """What the model reads, and the exports that are kept. Only what cannot be spooled is ever this long."""
    exports = success.exports
    if len(text) > MAX_RESULT_CHARACTERS:
        cut = f"[The tool succeeded. Its {len(text):,} characters were cut to {MAX_RESULT_CHARACTERS:,}.]"
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n{cut}"
    if exports and not has_room(state, exports):
        return (
            f"{text}\n[The exports were not kept: the working set holds {MAX_WORKING_SET_KEYS:,} keys.]",
            {},
        )
    if exports and len(canonical(exports)) > MAX_EXPORT_BYTES:
        return f"{text}\n[The exports were not kept: a call may export {MAX_EXPORT_BYTES:,} bytes.]", {}
    return text, exports


def has_room(state: State, exports: dict[str, Json]) -> bool:
    return (
        len(state.working_set) + sum(key not in state.working_set for key in exports) <= MAX_WORKING_SET_KEYS
    )


def succeed(scope: Scope, run: Run, call: Call, success: Success) -> Moves:
    text = shown(success, call)
    taken = scope.features.take_result(scope, run, call, success, text)
    yield from record_success(scope, call, success, text) if taken is None else taken


def record_success(scope: Scope, call: Call, success: Success, text: str) -> Moves:
    if success._changes:
        yield StateChanged(success._changes)
    if success._files is None:  # A person or `reconcile` may have given the result.
        text = _with_rollback(call, text)
    elif success._files.version != success._files.base:
        yield FilesChanged(success._files)
    if success._texts:
        yield StoreTexts(success._texts)
    text, exports = read_success(scope.state, success, text)
    yield CallEnded(
        call.id, call.tool, _with_edit(call, text), "done", success.images, exports, None, success._loaded
    )


def settle(call: Call, status: CallStatus, text: str) -> Moves:
    """End a call with what its tool said."""
    text = text[:MAX_RESULT_CHARACTERS]
    text = _with_rollback(call, text) if status == "unreadable" else text
    yield CallEnded(call.id, call.tool, _with_edit(call, text), status)


def close(scope: Scope, run: Run, call: Call, status: CallStatus, text: str) -> Moves:
    """End a call that its tool has not answered. If any attempt may have acted, the model is told so."""
    yield from withdraw(call)
    states = enter(run, LoopState.TOOL_DENIED) if status == "denied" else ()
    effect, unknown = effect_of(scope, call), None
    if (call.unknown or call.is_midway) and effect != "read":
        status = "unknown"
        text += warning_of_unknown(effect)
        unknown = unknown_outcome_of(scope.state, call, effect)
    yield CallEnded(
        call.id, call.tool, _with_edit(call, _with_rollback(call, text)), status, doubt=unknown, states=states
    )


def warning_of_unknown(effect: Effect) -> str:
    is_safe = effect == "idempotent"
    advice = "Calling it again with the same arguments is safe" if is_safe else "Do not repeat it"
    return f" The outcome is unknown: the call may or may not have taken effect. {advice}."


def unknown_outcome_of(state: State, call: Call, effect: Effect) -> UnknownOutcome:
    prints = fingerprints(call, call.arguments)
    attempt = f"{call.id}.{call.unknown[-1]}" if call.unknown else call.action_id
    return UnknownOutcome(call.id, call.tool, effect, prints, call.idempotency_key, attempt, state.thread)


def _with_rollback(call: Call, text: str) -> str:
    return f"{text}\n[Its changes to the workspace's files were rolled back.]" if call.changes_files else text


def _with_edit(call: Call, text: str) -> str:
    edit = call.arguments if call.edited else call.edit
    if edit is None and call.is_rewritten:
        return f"[A check changed the arguments to {as_text(call.written)}.]\n{text}"
    return text if edit is None else f"[A person changed the arguments to {as_text(edit)}.]\n{text}"
