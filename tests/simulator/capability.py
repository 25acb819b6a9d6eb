"""A capability with every hook. It counts its decisions in its state, so a lost or repeated one shows."""

import asyncio
from contextlib import suppress

from stepwell import Capability, Error, Stop
from stepwell.errors import UsageError
from tests.simulator import texts
from tests.simulator.model import ADVICE
from tests.simulator.world import Injected, here, stored_thread


class Auditor(Capability):
    inherit = "none"

    async def _ask(self, ctx, chance, answer):
        process = here()
        dice = process.world.dice
        if dice.roll("hook is slow"):
            await asyncio.sleep(dice.seconds(1))
        await process.boundary("crash in a hook")
        if dice.roll("hook raises"):
            process.world.evidence.broken_settings += 1
            raise Injected("hook raises")
        if dice.roll("hook asks a model"):
            with suppress(UsageError):  # The model failed.
                await ctx.ask_model(ADVICE)
        state, thread = self.state(ctx), stored_thread(ctx)
        state[thread] = state.get(thread, 0) + 1
        if dice.roll("hook stops the run"):
            return Stop("The auditor has seen enough.")
        if not dice.roll(chance):
            return None
        return answer + texts.secret() if isinstance(answer, str) else answer

    async def on_input(self, ctx, input):
        await here().boundary("crash in a hook")

    async def before_model(self, ctx, request):
        return await self._ask(ctx, "hook gives a notice", "Take care.")

    async def after_model(self, ctx, reply):
        return await self._ask(ctx, "hook gives a notice", "Think again.")

    async def before_tool(self, ctx, arguments):
        return await self._ask(ctx, "hook refuses a call", Error("The auditor says no."))

    async def after_tool(self, ctx, arguments, result):
        return await self._ask(ctx, "hook gives a notice", "Check that.")

    async def on_answer(self, ctx, answer):
        return await self._ask(ctx, "hook objects", "Say more.")
