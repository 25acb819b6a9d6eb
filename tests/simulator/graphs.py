"""Random graphs, as a model writes them. The same ones become a developer's workflows."""

import re

from stepwell import Workflow, tool
from tests.simulator import tools
from tests.simulator.evidence import UNDO_TOOL
from tests.simulator.world import Injected, here

EVENT = "bell"
_KINDS = ("agent", "tool", "tool", "reduce", "map", "map", "branch", "loop", "best_of", "ask", "event")
_BINDING = re.compile(r"\$\{([\w.]+)\}")


def nodes(world, op, plans, agents, earlier=()):
    """`op` makes the graph's operations differ from all others. It may be a binding."""
    dice, made, names = world.dice, [], list(earlier)
    reads = [plan for plan in plans if plan.effect == "read"]

    def step(targets, detail=""):
        target, what = dice.choice(targets), f"{op} {name}{detail}"
        if target in agents:
            return {"target": target, "input": f"Do {what}."}
        memo = {"memo": "thanks"} if target.function is tools.with_memo else {}
        return {"target": target.name, "input": {"op": what, "amount": dice.randint(1, 9), **memo}}

    for _ in range(dice.randint(1, 4)):
        name, kind, either = f"n{world.evidence.tick()}", dice.choice(_KINDS), [*plans, *plans, *agents]
        needs = dice.sample(names, min(len(names), dice.choice((0, 1, 1, 2))))
        is_partial = dice.random() < 0.3
        if dice.theme == "fallbacks" and dice.random() < 0.8:
            kind, needs, is_partial = "tool", names[-1:], True
        if dice.theme == "compensation" and dice.random() < 0.6:
            kind, is_partial = dice.choice(("tool", "tool", "map")), False
        match kind:
            case "agent":
                fields = step(agents)
                fields["input"] += "".join(f" See ${{{need}}}." for need in needs[:1])
                needs = needs[1:]
            case "tool" | "reduce":
                kind = kind if reads else "tool"
                fields = step(plans if kind == "tool" else reads)
            case "map":
                lists = [f"${{{node['id']}}}" for node in made if node["kind"] == "map"]
                over = dice.choice(lists or [list(range(dice.choice((0, 2, 3, 4))))])
                fields = step(either, " ${item}") | {"over": over}
            case "branch":
                fields = {"over": dice.choice("aab"), "cases": {"a": step(either)}}
                fields |= dice.choice(({}, step(either)))
            case "loop":
                fields = step(either) | {"times": 2} | dice.choice(({}, {"until": "${last}"}))
            case "best_of":
                fields = step(either) | {"times": 2, "judge": "helper"}
            case "ask":
                fields = {"input": "Which one?"}
            case "event":
                fields = {"target": EVENT, "timeout_seconds": dice.choice((None, 0.5, 100.0))}
        made.append({"id": name, "kind": kind, "after": needs, "partial": is_partial, **fields})
        names.append(name)
    return made


def with_inner_undone(flows):
    """A workflow with undos is refused unless each node that runs another such workflow has one."""
    sagas = {name for name, made in flows.items() if any("undo" in node for node in made)}
    for node in (node for name in sagas for node in flows[name]):
        targets = {each.get("target") for each in (node, *node.get("cases", {}).values())}
        node |= {"undo": UNDO_TOOL} if targets & sagas else {}
    return flows


def with_undos(dice, made):
    undoable = [node for node in made if node["kind"] not in ("reduce", "ask", "event")]
    for node in undoable:
        node |= {"undo": UNDO_TOOL} if dice.roll("node has an undo") else {}
    return made


def spoil(dice, made):
    node = dice.choice(made)
    node |= dice.choice(
        (
            {"after": [node["id"]]},
            {"after": ["nobody"]},
            {"input": "${nothing}"},
            {"kind": "map", "target": "x"},
        )
    )
    node["id"] += "_spoilt" * (node.get("after") != [node["id"]])


def workflow(name, made, plans, agents, **options):
    flow = Workflow(name, **options)
    refs = {"begin": flow.reduce(begin, {})}
    targets = {plan.name: tools.build(plan) for plan in plans} | agents

    def bound(value, **local):
        if isinstance(value, dict):
            return {key: bound(item, **local) for key, item in value.items()}
        if isinstance(value, str) and (whole := _BINDING.fullmatch(value)):
            return refs[whole[1]]
        return _BINDING.sub(lambda x: f"{(refs | local)[x[1]]}", value) if isinstance(value, str) else value

    def add(node):
        more = {
            "name": node["id"],
            "after": [refs[need] for need in node["after"]],
            "partial": node["partial"],
        }
        more |= {"undo": targets[node["undo"]]} if "undo" in node else {}
        target, given = targets.get(node.get("target")), node.get("input")
        match node["kind"]:
            case "agent" | "tool" | "reduce":
                return getattr(flow, node["kind"])(target, bound(given), **more)
            case "map":
                return flow.map(bound(node["over"]), target, lambda item: bound(given, item=item), **more)
            case "branch":
                cases = {key: (targets[x["target"]], bound(x["input"])) for key, x in node["cases"].items()}
                return flow.branch(node["over"], cases, target and (target, bound(given)), **more)
            case "loop":
                until = (lambda last: last) if "until" in node else None
                return flow.loop(target, lambda _: bound(given), times=2, until=until, **more)
            case "best_of":
                return flow.best_of(target, bound(given), times=2, judge=choose, **more)
            case "ask":
                return flow.ask(given, **more)
            case "event":
                return flow.event(EVENT, timeout=node["timeout_seconds"], **more)

    for node in made:
        refs[node["id"]] = add(node)
    flow.reduce(gather, {"results": list(refs.values())}, partial=made[-1]["partial"])
    return flow


@tool(effect="read")
async def begin():
    return f"op{here().world.evidence.tick()}"


@tool(effect="read")
async def choose(candidates: list):
    return here().world.dice.choice((0, 1, 1, 7))


@tool(effect="read")
async def gather(results: list):
    if here().world.dice.roll("reduce raises"):
        raise Injected("in a reduce")
    return [result is not None for result in results]
