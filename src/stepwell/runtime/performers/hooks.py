"""`CallHooks`: call one hook of each capability, and report what they decided."""

import logging
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from msgspec.structs import replace

from stepwell.api import uses
from stepwell.api.attaching import InEffect
from stepwell.api.capability import Ask, Rewrite, Stop
from stepwell.api.capability_state import NO_STATES
from stepwell.api.carrying import carried
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable
from stepwell.api.output import OutputType
from stepwell.api.redaction import Redactor
from stepwell.api.values.json_values import to_json
from stepwell.api.values.use import Use
from stepwell.credentials import hide
from stepwell.errors import ToolError, UsageError
from stepwell.files import loading
from stepwell.kernel.actions import CallHooks
from stepwell.kernel.features.output.answers import as_arguments
from stepwell.kernel.features.spooling.previews import is_large, preview
from stepwell.kernel.format.messages import File, Message, attachments
from stepwell.kernel.format.results import Error, Success
from stepwell.kernel.format.run_result import Output
from stepwell.kernel.format.values import Json, canonical, clean, text_digest
from stepwell.kernel.inputs import HooksReturned
from stepwell.memory import spool
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.asking import Asker
from stepwell.runtime.performers.binding import Binding, MakeContext
from stepwell.runtime.performers.tools.outcomes import Reader
from stepwell.runtime.performers.tools.result_values import redacted
from stepwell.stores.protocol import Clock, Store

log = logging.getLogger("stepwell")
MAX_TEXT_CHARACTERS = 100_000
"""The limit on a notice, an objection or a reason to stop."""
_ABOUT_A_CALL = ("before_tool", "on_result")
_IN_REVERSE = ("after_model", "on_result", "after_tool", "on_answer")
"""The first capability is the outermost: it sees first what goes in, and last what comes out."""


async def call(
    binding: Binding, action: CallHooks, make_context: MakeContext, store: Store, thread: str
) -> HooksReturned:
    if action.request and any(isinstance(x, File) for x in attachments(action.request.messages)):
        model = binding.model(binding.config.model)
        action = replace(action, request=await loading.for_model(store, thread, action.request, model))
    if action.call and action.call.result and action.call.result.images:
        [turn] = await loading.for_caller(store, thread, [Message("user", (action.call.result,))])
        action = replace(action, call=replace(action.call, result=turn.results[0]))
    if action.hook == "on_input":
        return await _check_input(binding, action, make_context, store, thread)
    result = action.call.result.text if action.call and action.call.result else None
    for (
        ref,
        size,
    ) in action.stored.items():  # A hook must see all of a text, since the model can read all of it.
        result = await spool.read(store, thread, ref, 0, size)
    return await call_each(binding, action, make_context, store.clock, result)


async def _check_input(
    binding: Binding, action: CallHooks, make_context: MakeContext, store: Store, thread: str
) -> HooksReturned:
    """The hooks are shown long messages whole, and a long replacement is stored as such a message is."""
    inputs, ref_by_index = list(action.inputs), {}
    for ref, size in action.stored.items():
        whole = await spool.read(store, thread, ref, 0, size)
        for index in (n for n, text in enumerate(action.inputs) if text == preview(whole, ref)):
            inputs[index], ref_by_index[index] = whole, ref
    reads_files = any(
        each.attached.capability._reads_files and each.hook("on_input") for each in binding.capabilities
    )
    files = [await loading.load(store, thread, x, with_data=False) for x in action.files if reads_files]
    asked = replace(action, inputs=tuple(inputs), files=tuple(files))
    said = await call_each(binding, asked, make_context, store.clock)
    if said.error is not None or said.stop is not None:
        return replace(said, inputs=(), replaced=tuple(ref_by_index.values()))
    stored: dict[str, int] = {}

    async def shortened(text: str | None) -> str | None:
        if text is None or not is_large(text):
            return text
        await spool.write(store, thread, ref := f"message-{text_digest(text)}", text)
        stored[ref] = len(text)
        return preview(text, ref)

    outputs, replaced = list(said.inputs), []
    for index, ref in ref_by_index.items():
        is_same = outputs[index] == inputs[index]
        outputs[index] = action.inputs[index] if is_same else await shortened(outputs[index])
        replaced += [] if is_same else [ref]
    file_texts = tuple(
        [
            None if new == old.text else await shortened(new)
            for old, new in zip(files, said.file_texts, strict=True)
        ]
    )
    return replace(
        said, inputs=tuple(outputs), file_texts=file_texts, stored=stored, replaced=tuple(replaced)
    )


async def call_each(
    binding: Binding, action: CallHooks, make_context: MakeContext, clock: Clock, result: Json = None
) -> HooksReturned:
    """`result` is what `on_result` is shown. The first hook to decide anything but a rewrite is the last."""
    about = {"tool": action.call.tool, "idempotency_key": action.call.id} if action.call else {}
    said = HooksReturned(action.id, inputs=action.inputs, file_texts=tuple(x.text for x in action.files))
    asker, names = Asker(binding, clock, action.headroom), Counter[str]()
    # Only their order tells namesakes apart, so if a deploy changes their number, they are all asked again.
    namesakes = Counter(x.state_key for x in binding.capabilities if x.hook(action.hook))
    for each in binding.capabilities[:: -1 if action.hook in _IN_REVERSE else 1]:
        if (hook := each.hook(action.hook)) is None:
            continue
        names[key := each.state_key] += 1
        said = replace(said, passed=(*said.passed, f"{key} {names[key]}/{namesakes[key]}"))
        if said.passed[-1] in action.passed:
            continue
        ctx: Context[Any] = make_context(**about)
        if made := binding.tools.get(ctx.tool):
            ctx._other_tool_names = made.other_names
        ctx._ask_model, level = asker.ask, each.level and len(binding.chain) - each.level
        try:
            said = await _Hook(binding, each, hook, ctx).add_to(said, action, result)
            said = replace(said, changes=(ctx._states or NO_STATES).changes(), level=level)
            if (redact := binding.redact) and said != HooksReturned(action.id, passed=said.passed):
                said = await redact.run(partial(_redacted, said, redact))
        except Exception as error:
            if refusal := asker.refusal:
                return HooksReturned(
                    action.id, error=str(refusal), reason=refusal.reason, by_model=asker.by_model
                )
            where = f"{each.attached.name}.{action.hook}"
            log.exception("%s failed", where)
            problem = f"{where} failed: {user_code.describe(error)}"
            return HooksReturned(action.id, error=problem, level=level, by_model=asker.by_model)
        if _is_last(said, action):
            break
    return replace(said, by_model=asker.by_model)


def _is_last(said: HooksReturned, action: CallHooks) -> bool:
    if said.stop is not None or said.objection is not None or isinstance(said.result, Error):
        return True
    if action.hook == "before_tool" and (said.result or said.rewrite):
        return True
    # The later hooks see a function's result now, since it is stored before the person is asked.
    return said.question is not None and (action.hook != "on_result" or bool(action.id))


def _redacted(said: HooksReturned, redact: Redactor) -> HooksReturned:
    texts = {x: redact(text) for x in ("objection", "stop", "question") if (text := getattr(said, x))}
    return replace(
        said,
        changes={name: replace(x, values=redacted(x.values, redact)) for name, x in said.changes.items()},
        notices=tuple((name, redact(text)) for name, text in said.notices),
        inputs=tuple(redacted(list(said.inputs), redact)),
        file_texts=tuple(text and redact(text) for text in said.file_texts),
        rewrite=said.rewrite and Output(redacted(said.rewrite.value, redact)),
        **texts,
    )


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

    async def add_to(self, said: HooksReturned, action: CallHooks, result: Json) -> HooksReturned:
        if action.hook == "on_input":
            return await self._on_input(said)
        try:
            value = await self._call(*self._shown(said, action, result))
        except ToolError as error:
            if action.hook not in _ABOUT_A_CALL:
                raise
            value = Error(str(error))
        if isinstance(value, Stop) and action.hook == "on_result":
            raise UsageError("it cannot stop a run. Withhold the result, and return `Stop` from `after_tool`")
        if isinstance(value, Stop):
            return _stopped(said, value)
        if value is None:
            return said
        if isinstance(value, Ask) and action.hook in (*_ABOUT_A_CALL, "on_answer"):
            return _with_question(said, value)
        if isinstance(value, Rewrite) and action.hook in ("before_tool", "on_answer"):
            rewrite = self._as_rewrite(to_json(value.value), action)
            # Other arguments need a new approval, and the same ones must not.
            is_same = action.call is not None and canonical(rewrite.value) == canonical(action.call.arguments)
            return said if is_same else replace(said, rewrite=rewrite)
        if action.hook in _ABOUT_A_CALL:
            result = await self._as_result(value, action)
            return replace(said, result=result, question=None if isinstance(result, Error) else said.question)
        if action.hook == "on_answer" and not isinstance(value, str):
            raise UsageError(f"it must return text, `Rewrite`, `Ask`, `Stop` or None, not {value!r:.80}")
        if not (text := _as_text(value)):
            return said
        if action.hook == "on_answer":
            return replace(said, objection=text)
        return replace(said, notices=(*said.notices, (self._each.attached.name, text)))

    def _shown(self, said: HooksReturned, action: CallHooks, result: Json) -> tuple[object, ...]:
        """Copies, where a hook could otherwise change the kernel's state."""
        if (call := action.call) and action.hook == "on_result":
            latest = said.result.output if isinstance(said.result, Success) else result
            return deepcopy(call.arguments), deepcopy(latest)
        if call:
            return (deepcopy(call.arguments),) + ((call.result,) if call.result else ())
        if action.answer is None:
            return (action.request or deepcopy(action.reply),)
        output, answer = self._output_type, deepcopy(said.rewrite or action.answer)
        return (output.typed(answer) if output else answer.value,)

    @property
    def _output_type(self) -> OutputType | None:
        return None if self._ctx._request._aside_of else self._binding.agent.output

    def _as_rewrite(self, value: Json, action: CallHooks) -> Output:
        if action.hook == "before_tool":
            if not isinstance(value, dict):
                raise UsageError("a call's arguments must be rewritten to a dict")
        elif output := self._output_type:
            value = output.bind(as_arguments(value, output.is_wrapped)).json["answer"]
        elif not (self._binding.agent.graph or (isinstance(value, str) and value.strip())):
            raise UsageError("an answer must be rewritten to text that is not empty")
        return Output(value)

    async def _on_input(self, said: HooksReturned) -> HooksReturned:
        texts, count = [*said.inputs, *said.file_texts], len(said.inputs)
        for index, given in enumerate(texts):
            if index >= count and not (given and self._each.attached.capability._reads_files):
                continue
            value = await self._call(deepcopy(given))
            value = value.value if isinstance(value, Rewrite) else value
            if isinstance(value, Stop):
                return _stopped(said, value)
            if isinstance(value, Ask):
                said = _with_question(said, value)
            elif value is not None:
                texts[index] = self._as_input(value)
        return replace(said, inputs=tuple(texts[:count]), file_texts=tuple(texts[count:]))

    def _as_input(self, given: object) -> Json:
        agent = self._binding.agent
        if not (agent.graph or (isinstance(given, str) and given.strip())):
            raise UsageError(
                f"it must return text that is not empty, `Ask`, `Stop` or None, not {given!r:.80}"
            )
        value = carried(given, to_json(given), uses.of_unchecked_input(agent))
        if not (agent.graph and agent.input_type):
            return clean(value) if isinstance(value, str) else value
        bound = agent.input_type.bind(as_arguments(value, agent.input_type.is_wrapped))
        used = (*uses.of_input(self._binding.chain), Use())  # A later hook reads the JSON itself.
        return carried(bound.values["answer"], bound.json["answer"], used)

    async def _as_result(self, value: object, action: CallHooks) -> Success | Error:
        """A plain value is refused, since `True` or `False` meant as a verdict would pass for a result."""
        if action.hook == "on_result" and not isinstance(value, Rewrite | Error):
            raise UsageError(f"it must return `Rewrite`, `Ask`, `Error` or None, not {value!r:.80}")
        value = Success(output=value.value) if isinstance(value, Rewrite) else value
        if not isinstance(value, Success | Error):
            raise UsageError(
                f"it must return `Success`, `Error`, `Rewrite`, `Ask`, `Stop` or None, not {value!r:.80}"
            )
        reader = Reader(
            self._ctx.tool, is_node=bool(self._ctx._request.tool_to_run), redact=self._binding.redact
        )
        if not isinstance(result := await reader.read(value, None), Success | Error):
            raise UsageError("the result that it returned is not JSON")
        return result


def _with_question(said: HooksReturned, asked: Ask) -> HooksReturned:
    reason = _as_text(asked.reason) or "A check asks for approval."
    return replace(said, question=" ".join(dict.fromkeys(filter(None, [said.question, reason]))))


def _stopped(said: HooksReturned, stop: Stop) -> HooksReturned:
    return replace(
        said, stop=hide(_as_text(str(stop.message))) or "A capability stopped the run.", question=None
    )


def _as_text(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"it must return text, `Stop` or None, not {value!r:.80}")
    if len(value) > MAX_TEXT_CHARACTERS:
        raise UsageError(f"it returned {len(value):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
    return value.strip()
