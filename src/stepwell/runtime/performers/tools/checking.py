"""`CheckCalls`: validate arguments, and find the rules that match."""

import logging
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import partial
from typing import Any

from msgspec.structs import replace

from stepwell.api import uses
from stepwell.api.carrying import carried
from stepwell.api.context import Context
from stepwell.api.functions.signature import Bound
from stepwell.api.output import OutputType
from stepwell.api.rules import Predicate, Rule
from stepwell.api.values.use import Use
from stepwell.credentials import hide
from stepwell.kernel.actions import Candidate, CheckCalls
from stepwell.kernel.calls.planning import strictest
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import FINAL_TOOL, INPUT_CHECK
from stepwell.kernel.format.trees import View
from stepwell.kernel.format.values import canonical
from stepwell.kernel.inputs import CallsChecked, Finding, Match
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.binding import Binding
from stepwell.stores.protocol import GrantFilter, Store

log = logging.getLogger("stepwell")


def _plain_matches(binding: Binding, tool: str) -> tuple[Match, ...]:
    rules = binding.rules(tool)
    return tuple([rule._match(level) for rule, level in rules if not rule.when]) if rules else ()


def _may_ask(binding: Binding, action: CheckCalls, matches: tuple[Match, ...]) -> bool:
    defaults = (binding.config.default_rule, *binding.config.inherited_rules)
    return action.is_untrusted or (
        bool(matches or "ask" in defaults) and strictest(matches, defaults)[0] == "ask"
    )


async def grants_for(store: Store, request: RunRequest, thread: str) -> list[Grant]:
    root = request.lineage.root if request.lineage else request._aside_of or thread
    found = await store.grants(GrantFilter(root=root))
    return found + (
        await store.grants(GrantFilter(owner=request.owner, has_root=False)) if request.owner else []
    )


def check_at_once(binding: Binding, action: CheckCalls) -> CallsChecked | None:
    """Return None if the check needs a task: to run a rule's test, to read grants or to redact an error."""
    for call in action.calls:
        rules = binding.rules(call.tool)
        has_tests = binding.redact or (rules and any(rule.when for rule, _ in rules))
        if has_tests or _may_ask(binding, action, _plain_matches(binding, call.tool) if rules else ()):
            return None
    binding.checked = {}
    return CallsChecked(action.id, tuple([finding_of(binding, call) for call in action.calls]))


async def check(
    binding: Binding,
    action: CheckCalls,
    context: Callable[..., Context[Any]],
    read_grants: Callable[[], Awaitable[list[Grant]]],
) -> CallsChecked:
    findings, binding.checked = [], {}
    for call in action.calls:
        finding = finding_of(binding, call)
        matches = list(finding.matches)
        checked = replace(call, expected=finding.arguments)
        for rule, level in binding.rules(call.tool) if finding.problem is None else ():
            if rule.when:
                make = partial(context, tool=call.tool, idempotency_key=call.call_id, _is_for_a_rule=True)
                contexts = _for_each_view(binding, level, action.views, make)
                answers = [await _ask(binding, rule, level, rule.when, ctx, checked) for ctx in contexts]
                holds = all(answers) if rule.verdict == "allow" else any(answers)
                matches += next(filter(None, answers)) if holds else []
        findings.append(Finding(call.call_id, finding.arguments, tuple(matches), finding.problem))
    if any(_may_ask(binding, action, finding.matches) for finding in findings):
        grants = tuple(await read_grants())
        findings = [replace(finding, grants=grants) for finding in findings]
    return CallsChecked(action.id, tuple(findings))


def _for_each_view(
    binding: Binding, level: int, views: tuple[View, ...], make: Callable[..., Context[Any]]
) -> list[Context[Any]]:
    """A context for the thread's working set, and one for each other that the rule's own agent has had."""
    depth, contexts = (level or len(binding.chain)) - 1, [make()]
    for view in views:
        if view.depth == depth and all(canonical(view.values) != canonical(x._exports) for x in contexts):
            contexts.append(make(_exports=view.values, _withheld=view.withheld))
    return contexts


def _bind(binding: Binding, call: Candidate) -> Bound:
    """A frontend tool's arguments are the client's to validate."""
    agent, given = binding.agent, (call.arguments, call.expected, call.text)
    if call.tool == FINAL_TOOL and agent.output:
        bound = agent.output.bind(*given) if agent.graph else agent.output.read(*given)
        return _for_nodes(binding, call, agent.output, bound)
    if call.tool == INPUT_CHECK and agent.input_type:
        return _for_nodes(binding, call, agent.input_type, agent.input_type.bind(*given))
    if tool := binding.tools.get(call.tool):
        return tool.bind(*given, call.before_edits, call.superseded)
    return Bound(deepcopy(call.arguments), call.arguments)


def _for_nodes(binding: Binding, call: Candidate, typed: OutputType, bound: Bound) -> Bound:
    """Give a typed input or answer the form from which a workflow's nodes get the same value."""
    is_input = call.tool == INPUT_CHECK
    if not (used := uses.of_input(binding.chain) if is_input else uses.of_answer(binding.chain)):
        return bound
    if any(each.hook("on_input" if is_input else "on_answer") for each in binding.capabilities):
        used += (Use(),)  # The hook reads the JSON itself.
    written = call.arguments.get("answer") if typed.is_wrapped else call.arguments
    return Bound(
        bound.values, {"answer": carried(bound.values["answer"], bound.json["answer"], used, written)}
    )


def finding_of(binding: Binding, call: Candidate) -> Finding:
    try:
        bound = binding.checked[call.call_id] = _bind(binding, call)
    except ValueError as error:
        problem = hide(str(error))  # A validator may call a service, and quote its exception.
        is_typed = call.tool in (FINAL_TOOL, INPUT_CHECK)
        return Finding(call.call_id, problem=problem if is_typed else f"invalid arguments: {problem}")
    return Finding(call.call_id, bound.json, _plain_matches(binding, call.tool))


async def _ask(
    binding: Binding, rule: Rule, level: int, when: Predicate, ctx: Context[Any], call: Candidate
) -> list[Match]:
    try:
        # Each rule gets its own values, so that none changes what the next sees.
        values = _bind(binding, call).values
        found = await user_code.call_hook(
            lambda: when.function(ctx, values), when.is_async, binding.chain[level].deps, ctx
        )
        return [rule._match(level)] if found else []
    except Exception as error:
        log.exception("A rule for the tool %r failed", ctx.tool)
        # A broken guard must not open the gate. An approval is tied to its reason, so that must not vary.
        failed = replace(rule._match(level), reason=f"A rule could not be checked ({type(error).__name__}).")
        return [] if rule.verdict == "allow" else [failed]
