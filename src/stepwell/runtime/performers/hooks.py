"""`CallHooks`: call one hook of each capability, and report what they decided."""

import logging
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from stepwell.api.attaching import InEffect
from stepwell.api.capability import Stop
from stepwell.api.capability_state import NO_STATES
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable
from stepwell.api.values.json_values import to_json
from stepwell.credentials import hide
from stepwell.errors import ToolError, UsageError
from stepwell.files import loading
from stepwell.kernel.actions import CallHooks
from stepwell.kernel.features.spooling.previews import is_large, preview
from stepwell.kernel.format.messages import File, Message, attachments
from stepwell.kernel.format.results import Error, Success
from stepwell.kernel.format.values import Json, clean, text_digest
from stepwell.kernel.inputs import HooksReturned
from stepwell.memory import spool
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.binding import Binding, MakeContext
from stepwell.runtime.performers.tools.outcomes import Reader
from stepwell.stores.protocol import Store

log = logging.getLogger("stepwell")
MAX_TEXT_CHARACTERS = 100_000
"""The limit on a notice, an objection or a reason to stop."""
_IN_REVERSE = ("after_model", "after_tool", "on_answer")
"""The first capability is the outermost: it sees first what goes in, and last what comes out."""


async def call(binding: Binding, action: CallHooks, make_context: MakeContext, store: Store) -> HooksReturned:
    if action.request and any(isinstance(x, File) for x in attachments(action.request.messages)):
        model = binding.model(binding.config.model)
        action = replace(
            action, request=await loading.for_model(store, make_context().thread, action.request, model)
        )
    if action.call and action.call.result and action.call.result.images:
        turn = Message("user", (action.call.result,))
        [turn] = await loading.for_caller(store, make_context().thread, [turn])
        action = replace(action, call=replace(action.call, result=turn.results[0]))
    if not action.stored:
        return await _call_each(binding, action, make_context)
    # A hook must see all of a long message, since the model can read all of it.
    thread, inputs, ref_by_index = make_context().thread, list(action.inputs), {}
    for ref, size in action.stored.items():
        whole = await spool.read(store, thread, ref, 0, size)
        for index in (n for n, text in enumerate(action.inputs) if text == preview(whole, ref)):
            inputs[index], ref_by_index[index] = whole, ref
    said = await _call_each(binding, replace(action, inputs=tuple(inputs)), make_context)
    if said.error is not None or said.stop is not None:
        return replace(said, inputs=(), replaced=tuple(ref_by_index.values()))
    outputs, stored, replaced = list(said.inputs), {}, []
    for index, ref in ref_by_index.items():
        if (text := outputs[index]) == inputs[index]:
            outputs[index] = action.inputs[index]
            continue
        replaced.append(ref)
        if is_large(text):
            await spool.write(store, thread, new_ref := f"message-{text_digest(text)}", text)
            outputs[index], stored[new_ref] = preview(text, new_ref), len(text)
    return replace(said, inputs=tuple(outputs), stored=stored, replaced=tuple(replaced))


async def _call_each(binding: Binding, action: CallHooks, make_context: MakeContext) -> HooksReturned:
    about = {"tool": action.call.tool, "idempotency_key": action.call.id} if action.call else {}
    said, order = HooksReturned(action.id, inputs=action.inputs), -1 if action.hook in _IN_REVERSE else 1
    for each in binding.capabilities[::order]:
        if (hook := each.hook(action.hook)) is None:
            continue
        ctx: Context[Any] = make_context(**about)
        level = each.level and len(binding.chain) - each.level
        try:
            said = await _Hook(binding, each, hook, ctx).add_to(said, action)
            said = replace(said, changes=(ctx._states or NO_STATES).changes())
        except Exception as error:
            where = f"{each.attached.name}.{action.hook}"
            log.exception("%s failed", where)
            return HooksReturned(action.id, error=f"{where} failed: {user_code.describe(error)}", level=level)
        if (said.stop, said.objection, said.result) != (None, None, None):
            return replace(said, level=level)
    return said


class _Hook:
    """One hook of one capability."""

    def __init__(
        self, binding: Binding, each: InEffect, method: Callable[..., Any], ctx: Context[Any]
    ) -> None:
        self._binding, self._each, self._method, self._ctx = binding, each, method, ctx

    async def _call(self, *shown: object) -> Any:
        return await user_code.call_hook(
            lambda: self._method(self._ctx, *shown),
            is_async_callable(self._method),
            self._binding.chain[self._each.level].deps,
            self._ctx,
            self._each.attached.capability.timeout,
        )

    async def add_to(self, said: HooksReturned, action: CallHooks) -> HooksReturned:
        if action.hook == "on_input":
            return await self._on_input(said)
        try:
            value = await self._call(*self._shown(action))
        except ToolError as error:
            if action.hook != "before_tool":
                raise
            value = Error(str(error))
        if isinstance(value, Stop):
            return _stopped(said, value)
        if value is None:
            return said
        if action.hook == "before_tool":
            return replace(said, result=await self._as_result(value))
        if not (text := _as_text(value)):
            return said
        if action.hook == "on_answer":
            return replace(said, objection=text)
        return replace(said, notices=(*said.notices, (self._each.attached.name, text)))

    def _shown(self, action: CallHooks) -> tuple[object, ...]:
        """Copies, where a hook could otherwise change the kernel's state."""
        if call := action.call:
            return (deepcopy(call.arguments),) + ((call.result,) if call.result else ())
        if action.answer is None:
            return (action.request or deepcopy(action.reply),)
        output, answer = self._binding.agent.output, deepcopy(action.answer)
        return (output.typed(answer) if output else answer.value,)

    async def _on_input(self, said: HooksReturned) -> HooksReturned:
        inputs: list[Json] = []
        for given in said.inputs:
            value = await self._call(deepcopy(given))
            if isinstance(value, Stop):
                return _stopped(said, value)
            if not (self._binding.agent.graph or value is None or (isinstance(value, str) and value.strip())):
                raise UsageError(f"it must return text that is not empty, `Stop` or None, not {value!r:.80}")
            inputs.append(given if value is None else self._as_input(to_json(value)))
        return replace(said, inputs=tuple(inputs))

    def _as_input(self, value: Json) -> Json:
        agent = self._binding.agent
        if not (agent.graph and agent.input_type):
            return clean(value) if isinstance(value, str) else value
        is_wrapped = agent.input_type.is_wrapped or not isinstance(value, dict)
        return agent.input_type.bind({"answer": value} if is_wrapped else value).json["answer"]

    async def _as_result(self, value: object) -> Success | Error:
        """A plain value is refused, since `True` or `False` meant as a verdict would pass for a result."""
        if not isinstance(value, Success | Error):
            raise UsageError(f"it must return `Success`, `Error`, `Stop` or None, not {value!r:.80}")
        result = await Reader(self._ctx.tool, is_node=bool(self._ctx._request.tool_to_run)).read(value, None)
        if not isinstance(result, Success | Error):
            raise UsageError("the result that it returned is not JSON")
        return result


def _stopped(said: HooksReturned, stop: Stop) -> HooksReturned:
    return replace(said, stop=hide(_as_text(str(stop.message))) or "A capability stopped the run.")


def _as_text(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"it must return text, `Stop` or None, not {value!r:.80}")
    if len(value) > MAX_TEXT_CHARACTERS:
        raise UsageError(f"it returned {len(value):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
    return value.strip()
