"""`ctx.ask_model`: the calls of models that hooks make, and what those cost."""

import asyncio
from typing import NamedTuple

from stepwell.api.agent import as_model, is_dynamic
from stepwell.errors import UsageError
from stepwell.kernel.core import counting
from stepwell.kernel.features.capabilities.actions import Headroom
from stepwell.kernel.format.messages import Message, Transcript
from stepwell.kernel.format.model import ModelRequest, ModelSettings, Usage
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.inputs import ModelReturned
from stepwell.kernel.loop.turns import usage_of
from stepwell.models import Model
from stepwell.runtime.performers import model, model_setup
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.metering import Refusal
from stepwell.stores.protocol import Clock

_WAITS_SECONDS = (0.5, 2.0)
"""A fault that may pass is retried after each of these. The hook's timeout covers them all."""


class _Question(NamedTuple):
    id: str
    model: str
    request: ModelRequest
    input_estimate: int


class Asker:
    """One serves all the hooks that are called together, and sums up their usage."""

    def __init__(self, binding: Binding, clock: Clock, headroom: tuple[Headroom, ...]) -> None:
        self._binding, self._clock, self._headroom = binding, clock, headroom
        self.by_model: dict[str, Usage] = {}
        self.refusal: Refusal | None = None

    async def ask(self, prompt: str, given: object, instructions: str) -> str:
        binding, message = self._binding, Message.user(prompt)
        chosen, settings = self._choose(given)
        await asyncio.to_thread(model_setup.require_price, binding.agent, binding.action, chosen)
        is_background = binding.action.terms.run_mode in ("scheduled", "internal_wake")
        request = ModelRequest(
            instructions, Transcript([message]), (), settings, 0, None, is_background, "verdict"
        )
        question = _Question("", chosen.name, request, counting.of_message(message))
        waits = iter(_WAITS_SECONDS)
        while True:
            try:
                self._require_headroom()
                result = await model.ask_aside(binding, question, self._clock.now(), chosen)
            except Refusal as refusal:
                self.refusal = refusal
                raise
            if isinstance(result, ModelReturned):
                self._add(chosen, usage_of(result, question.input_estimate))
                return result.reply.message.text
            self._add(chosen, result.usage)
            if (wait := next(waits, None)) is None or result.fault.kind in ("fatal", "overflow"):
                raise UsageError(f"{chosen.name} gave no reply: {result.fault.message}")
            await asyncio.sleep(result.fault.retry_after or wait)

    def _require_headroom(self) -> None:
        spent = sum(self.by_model.values(), Usage())
        for each in self._headroom:
            if (spent.total_tokens if each.reason is Reason.TOKEN_LIMIT else spent.cost or 0.0) >= each.left:
                raise Refusal(each.reason, each.error)

    def _add(self, asked: Model, usage: Usage) -> None:
        self.by_model = self.by_model | {asked.name: self.by_model.get(asked.name, Usage()) + usage}

    def _choose(self, given: object) -> tuple[Model, ModelSettings]:
        binding = self._binding
        if given is not None:
            return as_model(given), ModelSettings()
        if binding.config.model:
            return binding.model(binding.config.model), binding.agent.settings._outside_a_turn
        if (agent := next((x for x in binding.chain if not x.graph), None)) is None or is_dynamic(
            agent.model
        ):
            raise UsageError("this run has no model of its own to ask. Name one with `model=`")
        return model_setup.chosen_model(agent.model), agent.settings._outside_a_turn
