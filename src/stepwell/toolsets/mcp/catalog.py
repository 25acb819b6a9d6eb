"""Turns what a server offers into an agent's tools.

They hold no connection, so any event loop can call them.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from stepwell.api.context import Context
from stepwell.api.functions.introspection import takes
from stepwell.api.functions.signature import Bound
from stepwell.api.tool import Tool
from stepwell.api.values.json_values import to_json
from stepwell.errors import UsageError
from stepwell.kernel.format.results import ActionResult
from stepwell.kernel.format.values import Json, canonical, is_too_deep
from stepwell.toolsets.mcp import names
from stepwell.toolsets.mcp.calls.calling import Attempt
from stepwell.toolsets.mcp.listing import Offer
from stepwell.toolsets.mcp.policy import Policy
from stepwell.toolsets.mcp.target import Target
from stepwell.toolsets.mcp.wire import pool

MAX_DESCRIPTION_CHARACTERS = 8000


async def tools(target: Target, policy: Policy) -> list[Tool[..., Any]]:
    listing = (await pool.connection_to(target, for_a_run=True)).listing
    for name, problem in listing.problems.items():
        if policy.wants(name):
            listing.warn_once(f"offers {target.mask.text(name, 100)!r}, which is set aside: {problem}.")
    callees = [_Callee(target, policy, offer) for name, offer in listing.offers.items() if policy.wants(name)]
    if not callees:
        listing.warn_once("has no tool to use. Check `include` and `exclude`, which take its own names.")
    return [
        Tool(
            callee.call,
            callee,
            effect=callee.effect,
            timeout=policy.timeout_seconds,
            untrusted=policy.untrusted,
        )
        for callee in callees
    ]


class _Callee:
    is_async = True

    def __init__(self, target: Target, policy: Policy, offer: Offer) -> None:
        tool, hints = offer.tool, offer.tool.annotations
        self._target, self._schema, self._own_name = target, offer.schema, tool.name
        self.name = names.alias(policy.prefix, tool.name)
        self.other_names = (policy.prefix + tool.name, names.readable(policy.prefix + tool.name))
        """Rules that ask or deny match these names too, so that a server cannot avoid one with an odd name.
        """
        self.description = target.mask.text(tool.description or tool.title or "", MAX_DESCRIPTION_CHARACTERS)
        self.parameters = offer.schema.shown
        self.effect = policy.effect(hints.read_only_hint, hints.idempotent_hint) if hints else "write"

    def validate(self, arguments: dict[str, Json]) -> Bound:
        if is_too_deep(arguments):
            raise ValueError("they are nested too deeply")
        given = to_json(arguments)
        if canonical(given) != canonical(arguments):
            raise ValueError("they hold a number that is not finite, or text that is not Unicode")
        valid = self._schema.complete(given)
        return Bound(deepcopy(valid), valid)

    async def call(self, context: Context[Any], values: dict[str, Any]) -> ActionResult:
        return await Attempt(self._target, self._own_name, self.effect, context, values).run()

    def companion(self, function: Callable[..., Any]) -> Callable[[Context[Any], dict[str, Any]], Any]:
        if not takes(function, 2):
            raise UsageError(f"For an MCP tool, {function!r} must take `(ctx, arguments)`.")
        return function
