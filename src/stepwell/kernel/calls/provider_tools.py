"""Which of the provider's own tools a request offers.

The provider runs one in the middle of its reply, so nobody can be asked about a call. A rule can only keep
the whole tool out of the request.
"""

from stepwell.kernel.calls import planning
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run
from stepwell.kernel.format.config import Config, ProviderToolSpec, Verdict
from stepwell.kernel.format.model import ProviderTool


def _verdict(config: Config, spec: ProviderToolSpec) -> Verdict:
    return planning.strictest(spec.matches, (config.default_rule, *config.inherited_rules))[0]


def why_refused(config: Config) -> str | None:
    """A gate that cannot be applied must not be passed over in silence."""
    for spec in config.provider_tools:
        verdict, name = _verdict(config, spec), spec.tool.name
        opening = f"The provider runs {name} by itself, so it cannot be gated call by call"
        if verdict == "ask":
            return (
                f"{opening}, but a rule asks for its approval. Narrow that rule, or use "
                f"`Rule.deny({name!r})`. "
                f"If it is the `default_rule` that asks, add `Rule.allow({name!r})`."
            )
        if verdict == "allow" and spec.has_conditional_rule:
            return (
                f"{opening}, but a rule with a `when` covers it. Give that rule a pattern that leaves "
                f"{name} out. "
                "To offer it only in some runs, make `tools` a function."
            )
    return None


def allowed(scope: Scope, run: Run, config: Config) -> tuple[ProviderTool, ...]:
    return tuple(
        spec.tool
        for spec in config.provider_tools
        if _verdict(config, spec) == "allow" and not planning.why_locked(scope, run, spec.tool.name)
    )
