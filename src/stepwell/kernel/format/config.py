"""An agent as the kernel sees it: plain data, with no function and no credential."""

import math
from typing import Literal, TypeVar

from msgspec.structs import asdict, force_setattr, replace

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.graph import Node
from stepwell.kernel.format.model import ModelSettings, ProviderTool, ToolSchema
from stepwell.kernel.format.values import Json, Value

Effect = Literal["read", "idempotent", "write"]
EFFECTS: tuple[Effect, ...] = ("read", "idempotent", "write")
Verdict = Literal["allow", "ask", "deny"]
VERDICTS: tuple[Verdict, ...] = ("allow", "ask", "deny")
"""Like EFFECTS, these are in order of strictness, with the strictest last."""
Handler = Literal["on_pending", "on_finished"]
Role = Literal["child", "handoff", "plan", "message", "cancel", "tell", "ask", "memory", "client"]
"""Who answers a tool's calls, if no function of the user's does: a feature of the kernel, or the client."""
Hook = Literal[
    "on_input", "before_model", "after_model", "before_tool", "on_result", "after_tool", "on_answer"
]
Verifier = Literal["function", "command", "model", "person"]
HANDOFF_PREFIX = "transfer_to_"
V = TypeVar("V", bound=Value)


class Limits(Value, frozen=True, kw_only=True):
    """Bounds on one run and all its children. A field left as None comes from the agent, or is a default."""

    steps: int | None = None
    """How many model turns the run may take."""
    tokens: int | None = None
    """Input and output tokens together. They are estimated where a server reports none."""
    cost: float | None = None
    """In US dollars."""
    seconds: float | None = None
    """Time in model calls and tools. Waiting, and time when no process runs, is not counted.

    It also ends work that hangs. Cutting off a call with effects leaves its outcome unknown, so such a call
    may first overrun by the limit again, up to 30 seconds.
    """
    repeats: int | None = None
    """How often in a row a step, or a cycle of up to 4 steps, may recur with the same results."""
    parallel_calls: int | None = None
    """How many `read` calls may run at once."""
    pending_seconds: float | None = None
    """How long an item waits for a person before it expires, as a denial."""
    nodes: int | None = None
    """How many children the whole tree may start."""
    depth: int | None = None
    """How many levels of children there may be."""
    concurrency: int | None = None
    """How many children may be at work at once."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is None:
                continue
            kind = "number" if name.endswith(("seconds", "cost")) else "whole number"
            if type(value) not in ((int, float) if kind == "number" else (int,)) or not 0 < value < math.inf:
                raise UsageError(f"Limits({name}={value!r}) is not a positive {kind}. Give one, or omit it.")
        if self.repeats is not None and self.repeats < 3:
            raise UsageError(
                "Limits(repeats=...) must be 3 or more, since the model is warned at the second."
            )


DEFAULT_LIMITS = Limits(steps=50, repeats=5, parallel_calls=8)
TREE_LIMITS = Limits(
    steps=1000, tokens=20_000_000, cost=100, seconds=86_400, nodes=1000, depth=4, concurrency=16
)
"""The defaults for a tree as a whole. Each run in it has DEFAULT_LIMITS as well."""


class Overrides(ModelSettings, frozen=True, kw_only=True):
    """What one run does differently from its agent. Models are given by name, since they are stored."""

    model: str | None = None
    fallback_models: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.fallback_models, list):
            force_setattr(self, "fallback_models", tuple(self.fallback_models))


def overlay(base: V, top: Value | None) -> V:
    """`base`, with each of its fields that `top` sets."""
    if top is None:
        return base
    given = {name: value for name in base.__struct_fields__ if (value := getattr(top, name)) is not None}
    return replace(base, **given) if given else base


class ToolSpec(Value, frozen=True):
    """A tool as the kernel knows it: its schema, its effect and how it is run."""

    schema: ToolSchema
    effect: Effect = "write"
    can_reconcile: bool = False
    on_unknown: Literal["wait", "tell_model"] = "wait"
    offered: Literal["always", "after_spool", "after_archive", "with_searchable"] = "always"
    role: Role | None = None
    is_searchable: bool = False
    """The model is shown it only after a search for tools has found it."""
    changes_files: bool = False
    """It may change the workspace, so it runs alone. `effect` speaks only of what it does elsewhere."""
    is_untrusted: bool = False
    """An outsider may have written its results."""
    is_remote: bool = False
    """It starts an agent elsewhere, whose calls no rule or mark of ours can gate."""

    @property
    def _is_harmless(self) -> bool:
        """Whether the tool only reads what the model could have seen anyway, or only reaches its own tree."""
        return self.offered != "always" or self.role in ("message", "cancel", "tell", "ask")


class Match(Value, frozen=True):
    """A rule that applies to a call."""

    verdict: Verdict
    reason: str = ""
    from_tool: bool = False
    """It is the tool's own `requires_approval`, which does not lift the agent's default rule."""
    level: int = 0
    """Whose rule it is: 0 for the agent's own, else 1 more than the place in `Config.inherited_rules`."""
    approvers: int = 1
    who: tuple[str, ...] = ()
    exclude_requester: bool = False
    despite_untrusted: bool = False


class ProviderToolSpec(Value, frozen=True):
    """A provider's tool, with the rules that cover it. None can be asked about a single call."""

    tool: ProviderTool
    matches: tuple[Match, ...] = ()
    has_conditional_rule: bool = False
    """A rule with a `when` would ask about some of its calls, or deny them."""


class Member(Value, frozen=True):
    """An agent that another may start."""

    argument: str = "task"
    """The one argument that holds its input. Empty if all of them together are its input."""
    background: bool = False
    leads: bool = False
    """It may start children of its own."""
    guarded: bool = False
    """A rule may apply to starting it."""
    is_workflow: bool = False
    is_remote: bool = False


class Team(Value, frozen=True):
    """The children that an agent may start, and the limits on its tree."""

    members: dict[str, Member] = {}
    limits: Limits | None = None
    """The agent's limits as they were given, with no defaults.

    It is None if the agent may start no children.
    """
    is_workflow: bool = False


class Phase(Value, frozen=True):
    id: str
    criteria: str
    verifier: Verifier = "model"
    judge: str = ""
    """The model that judges, if it is not the agent's own."""
    evidence: tuple[str, ...] = ()
    unlocks: tuple[str, ...] = ()
    attempts: int = 3


class Config(Value, frozen=True, kw_only=True):
    """An agent, as the data that the kernel decides by. It is given anew to each kernel, so it may change."""

    model: str
    fallback_models: tuple[str, ...] = ()
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    may_change: bool = False
    """Its tools come from a function or a toolset, so they are asked for again after a decision."""
    settings: ModelSettings = ModelSettings()
    limits: Limits = Limits()
    default_rule: Verdict = "allow"
    handlers: tuple[Handler, ...] = ()
    output_schema: dict[str, Json] = {}
    """The schema of a typed answer. It is empty if the answer is text."""
    native_output: tuple[str, ...] = ()
    """The models that can be held to that schema. The others are offered the final tool."""
    priced: tuple[str, ...] = ()
    """The models whose price is known. It is read only under a cost limit."""
    windows: dict[str, int] = {}
    """The size of each model's window in tokens, where that is known."""
    memory_scope: str = ""
    """Empty if the agent has no long-term memory."""
    recall: int = 0
    inherited_rules: tuple[Verdict, ...] = ()
    """The `default_rule` of each agent above it."""
    team: Team = Team()
    phases: tuple[Phase, ...] = ()
    input_schema: dict[str, Json] = {}
    wraps_input: bool = False
    wraps_output: bool = False
    """The type is not an object with fields, so its schema is that of `{"answer": ...}`."""
    nodes: tuple[Node, ...] = ()
    """A workflow's nodes."""
    result: Json = None
    """A workflow's output, as bindings."""
    hooks: tuple[Hook, ...] = ()
    """The hooks that at least one of the agent's capabilities has."""
    provider_tools: tuple[ProviderToolSpec, ...] = ()
    workspace: bool = False
    reminders: tuple[float, ...] = ()
    """How many seconds after an item has opened `on_pending` is told of it again."""
    redacts: bool = False

    @property
    def _other_models(self) -> list[str]:
        """The models that a run may ask, though they take none of its turns."""
        return [phase.judge for phase in self.phases if phase.judge]


class Profile(Value, frozen=True, kw_only=True):
    """The journaled part of a configuration. With the history, it fixes every model request.

    It also lets a process that lacks the agent tell whether a run has work to do.
    """

    agent: str | None = None
    instructions: str | None = None
    tools: tuple[ToolSchema, ...] | None = None
    models: tuple[str, ...] | None = None
    settings: ModelSettings | None = None
    reads: tuple[str, ...] | None = None
    """The tools whose effect is `read`, and that change no file."""
    limits: Limits | None = None
    handlers: tuple[Handler, ...] | None = None
    output_schema: dict[str, Json] | None = None
    native_output: tuple[str, ...] | None = None
    windows: dict[str, int] | None = None
    memory_scope: str | None = None
    team: Team | None = None
    phases: tuple[Phase, ...] | None = None
    hooks: tuple[Hook, ...] | None = None
    provider_tools: tuple[ProviderTool, ...] | None = None
    searchable: tuple[ToolSchema, ...] | None = None
    workspace: bool | None = None
    reminders: tuple[float, ...] | None = None
    redacts: bool | None = None

    def model(self, index: int) -> str:
        models = self.models or ("",)
        return models[min(index, len(models) - 1)]  # A deploy may have shortened the list.

    def is_native(self, index: int) -> bool:
        return self.model(index) in (self.native_output or ())
