"""An agent's team: who is in it, and the tools by which its model works with them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Annotated, Any, NotRequired
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from stepwell.api import uses
from stepwell.api.agent import AgentSpec
from stepwell.api.attaching import InEffect, in_effect
from stepwell.api.carrying import carried
from stepwell.api.context import Context
from stepwell.api.functions.signature import Bound
from stepwell.api.output import OutputType
from stepwell.api.redaction import redactor_of
from stepwell.api.rules import Rule
from stepwell.api.tool import Tool
from stepwell.api.values.use import Use
from stepwell.errors import UsageError
from stepwell.kernel.format.config import HANDOFF_PREFIX, Effect, Member, Role, Team
from stepwell.kernel.format.graph import ASK_TOOL, NodeKind
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import Json

_LABELS = ("subagents", "background_agents", "handoffs")
_made: "WeakKeyDictionary[AgentSpec[Any], dict[Role, Tool[..., Any]]]" = WeakKeyDictionary()


def roster(agents: Iterable[AgentSpec[Any]]) -> dict[str, AgentSpec[Any]]:
    """These agents, and all that they can start or hand over to, by name."""
    found: dict[str, AgentSpec[Any]] = {}
    queue = list(agents)
    for agent in queue:
        if agent.name not in found:
            found[agent.name] = agent
            queue += [other for label in _LABELS for other in agent.team(label)]
            _require_heirs_to_redact(agent)
            _require_heirs_to_have_rules(agent)
        elif found[agent.name] is not agent:
            raise UsageError(f"Two agents are named {agent.name!r}. Give each a `name` of its own.")
    return found


def _require_heirs_to_redact(agent: AgentSpec[Any]) -> None:
    """An agent that takes over has only its own capabilities, so the thread would stop being redacted."""
    for heir in agent.team("handoffs"):
        if redactor_of([agent]) and not redactor_of([heir]):
            raise UsageError(
                f"{agent.name!r} has `Redact`, but hands threads over to {heir.name!r}, which would "
                "store what it takes out. Give that agent the `Redact` too."
            )


def _require_heirs_to_have_rules(agent: AgentSpec[Any]) -> None:
    """An agent that takes over has only its own rules, so a model could get past one by handing over."""
    for rule in [rule for rule in agent.rules if rule.verdict != "allow"]:
        for heir in [x for x in agent.team("handoffs") if not rule.covers(x.name)]:
            if found := next(_unruled(rule, heir, (), {agent.name}), None):
                raise UsageError(
                    f"{agent.name!r} has a rule for {found[1]}, but a handoff leads to {found[0]!r}, which "
                    f"could call that freely. Give that agent the rule too, or `Rule.allow({found[1]!r})` "
                    "if it may."
                )


def _unruled(
    rule: Rule, agent: AgentSpec[Any], above: tuple[Rule, ...], seen: set[str]
) -> Iterator[tuple[str, str]]:
    """Each agent from this one on, with a tool of its own that `rule` covers and no rule there does."""
    if agent.name in seen or agent.default_rule != "allow":
        return
    rules = (*above, *agent.rules)
    seen.add(agent.name)
    for tool in agent.tools.values() if isinstance(agent.tools, dict) else ():
        if rule.covers(tool.name) and not any(x.covers(tool.name) for x in (*rules, *tool.rules)):
            yield agent.name, tool.name
    for other in (x for label in _LABELS for x in agent.team(label)):
        if not any(x.verdict != "allow" and x.covers(other.name) for x in rules):
            yield from _unruled(rule, other, rules, seen)


def heirs(agents: Iterable[AgentSpec[Any]]) -> set[str]:
    """The names of these, and of all that a thread can be handed on to from them."""
    found = list(agents)
    for agent in found:
        found += [other for other in agent.team("handoffs") if other not in found]
    return {agent.name for agent in found}


def with_checked_answers(agents: Iterable[AgentSpec[Any]]) -> set[str]:
    """The names of those whose answer something other than its type may reject."""
    names = set()
    for agent in agents:
        checks = [each.capability for each in agent.capabilities if "on_answer" in each.hooks]
        if checks or agent.milestones:
            names.add(agent.name)
        if any(check.inherit == "all" for check in checks):
            names |= roster(children(agent)).keys()
    return names


def children(agent: AgentSpec[Any]) -> list[AgentSpec[Any]]:
    return [*agent.team("subagents"), *agent.team("background_agents")]


def _leads(agent: AgentSpec[Any]) -> bool:
    return bool(agent.graph or agent.plans_workflows or children(agent))


def capabilities_of(chain: Sequence[AgentSpec[Any]]) -> list[InEffect]:
    found = in_effect([(agent.name, agent.capabilities) for agent in chain])
    return [each._replace(sees_results=False) for each in found] if chain and chain[0].is_remote else found


def of(chain: Sequence[AgentSpec[Any]]) -> Team:
    """The team of the first agent. The others are above it, and their rules hold for it too."""
    agent = chain[0]
    if not _leads(agent):
        return Team()
    hooks = ("before_tool", "on_result", "after_tool")
    is_hooked = any(each.hook(name) for each in capabilities_of(chain) for name in hooks)
    strict = is_hooked or any(above.default_rule != "allow" for above in chain)
    rules = [rule for above in chain for rule in above.rules if rule.verdict != "allow"]
    members = {
        child.name: Member(
            _argument(child),
            child in agent.team("background_agents"),
            _leads(child) or bool(child.team("handoffs")),
            strict or any(rule.covers(child.name) for rule in rules),
            _takes_any_json(child),
            child.is_remote,
        )
        for child in children(agent)
    }
    return Team(members, agent.limits, agent.graph is not None)


def _takes_any_json(child: AgentSpec[Any]) -> bool:
    return child.graph is not None and not child.is_remote


def _argument(child: AgentSpec[Any]) -> str:
    return "task" if child.input_type is None else "input" if child.input_type.is_wrapped else ""


def tools(agent: AgentSpec[Any], request: RunRequest) -> list[Tool[..., Any]]:
    started = [tool_for(child, "child") for child in children(agent)]
    if request.tool_to_run or agent.graph:
        return started + ([_own_tool("ask")] if request.tool_to_run == ASK_TOOL else [])
    roles: list[Role] = ["plan"] if agent.plans_workflows else []
    roles += ["message", "cancel"] if agent.plans_workflows or agent.team("background_agents") else []
    roles += ["tell"] if request.lineage and request.lineage.background else []
    handoffs = [tool_for(x, "handoff") for x in agent.team("handoffs")]
    brought = [made for child in children(agent) for made in child.tools_for_parent]
    return [*started, *brought, *handoffs, *map(_own_tool, roles)]


def tool_for(agent: AgentSpec[Any], role: Role) -> Tool[..., Any]:
    made = _made.setdefault(agent, {})
    if role not in made and role == "handoff":
        about = f"Hand the conversation over to {agent.name}. {agent.description}".strip()
        made[role] = _as_tool(_transfer, role, "write", name=HANDOFF_PREFIX + agent.name, description=about)
        made[role].other_names = (agent.name,)
    elif role not in made:
        about = agent.description or f"Give a task to the agent {agent.name}, and get its answer."
        callee = _Typed(agent.input_type, uses.of_unchecked_input(agent)) if agent.input_type else None
        function = _start if _takes_any_json(agent) else _delegate
        # Children work side by side, and behind any write that the model asked for first.
        made[role] = _as_tool(function, role, "read", callee, name=agent.name, description=about)
        made[role].spec = replace(made[role].spec, is_remote=agent.is_remote)
    return made[role]


def _as_tool(
    function: Callable[..., None], role: Role, effect: Effect, callee: "_Typed | None" = None, **options: Any
) -> Tool[..., Any]:
    made = Tool(function, callee, effect=effect, **options)
    made.spec = replace(made.spec, role=role)
    return made


class _Typed:
    """The arguments of a child that has an `input_type`: its fields, or `input` if it has none."""

    name = description = ""
    is_async = keeps_digits = True

    def __init__(self, typed: OutputType, used: uses.Uses) -> None:
        self._typed, self.parameters = typed, typed.schema
        # A workflow validates these arguments again, and rules and people read them as JSON.
        self._uses = (*used, Use()) if used else ()
        if typed.is_wrapped:
            self.parameters = typed.schema | {
                "properties": {"input": typed.schema["properties"]["answer"]},
                "required": ["input"],
            }

    def validate(self, arguments: dict[str, Json]) -> Bound:
        if self._typed.is_wrapped and list(arguments) != ["input"]:
            raise ValueError("it takes one argument, `input`")
        written = {"answer": arguments["input"]} if self._typed.is_wrapped else arguments
        bound = self._typed.bind(written)
        value = carried(bound.values["answer"], bound.json["answer"], self._uses)
        shown = {"input": value} if self._typed.is_wrapped else value
        return Bound(dict(shown), shown)

    def call(self, context: Context[Any], values: dict[str, Any]) -> Any:
        raise TypeError("Only the kernel starts a child.")

    def companion(self, function: Callable[..., Any]) -> Callable[[Context[Any], dict[str, Any]], Any]:
        return function


# These give the tools their schemas and validation. The kernel itself answers their calls.

Said = Annotated[str, Field(min_length=1, max_length=100_000)]


def _delegate(task: Annotated[str, Field(min_length=1)]) -> None:
    """
    Args:
        task: All that it needs to know, since it sees nothing of this conversation.
    """


def _start(task: Any) -> None: ...


def _transfer() -> None: ...


def message_child(id: str, message: Said) -> None:
    """Send a message to a child that is at work in the background."""


def cancel_child(id: str, reason: Annotated[str, Field(max_length=2000)] = "") -> None:
    """Stop a child that is at work in the background."""


def tell_parent(message: Said) -> None:
    """Send a message to the agent that gave you this task, and go on."""


def ask_a_person(question: Said) -> None: ...


@with_config(ConfigDict(extra="forbid"))
class Case(TypedDict):
    target: str
    input: NotRequired[Any]


@with_config(ConfigDict(extra="forbid"))
class Node(TypedDict):
    id: str
    kind: NodeKind
    target: NotRequired[str | None]
    input: NotRequired[Any]
    after: NotRequired[list[str] | None]
    partial: NotRequired[bool | None]
    over: NotRequired[Any]
    cases: NotRequired[dict[str, Case] | None]
    until: NotRequired[str | None]
    times: NotRequired[int | None]
    judge: NotRequired[str | None]
    timeout_seconds: NotRequired[float | None]


def run_workflow(nodes: list[Node] = [], retry: list[str] = [], background: bool = False) -> None:  # noqa: B006
    """Run your tools and agents as a graph of nodes. Each starts as soon as those that it needs have ended.

    `target` names a tool or an agent. `input` is a tool's arguments, or an agent's task. In it, "${id}" is
    another node's result and "${id.key}" a part of that, also of a node from an earlier call. The kinds:
    agent, tool: run the target once.
    reduce: the same, for a tool that only reads.
    map: run it for each "${item}" of the list `over`.
    branch: run the one of `cases` that the value `over` names, else the target.
    loop: run it up to `times` times, `until` a binding such as "${last.ok}" is true. "${last}" is the
    previous result, and at first `over`.
    best_of: run it `times` times, and let the agent `judge` choose.
    ask: put the question `input` to a person.
    event: wait for the outside event that `target` names.
    A node also waits for those in `after`. It is skipped if one that it needs fails, unless `partial`.

    Args:
        retry: Nodes that failed, to run again. Of a map, only the items that failed do.
        background: Go on at once, and be told as each node ends.
    """


@cache
def _own_tool(role: Role) -> Tool[..., Any]:
    functions: dict[Role, Callable[..., None]] = {
        "plan": run_workflow,
        "message": message_child,
        "cancel": cancel_child,
        "tell": tell_parent,
        "ask": ask_a_person,
    }
    return _as_tool(functions[role], role, "write")
