"""What `@tool`, `Rule`, `Limits` and `Agent` accept, before anything runs."""

import math

import pytest

from stepwell import Agent, Context, Limits, Rule, tool
from stepwell.errors import UsageError
from stepwell.testing import ScriptedModel


def refund(order_id: str) -> str:
    return f"refunded {order_id}"


class Shop:
    @tool
    def close(self) -> None: ...


def test_a_declared_tool_is_still_the_plain_function():
    @tool(requires_approval=True)
    def greet(ctx: Context, name: str) -> str:
        """Say hello."""
        return f"{ctx.deps}, {name}"

    assert greet(Context(deps="Hello"), "Ada") == "Hello, Ada"
    assert (greet.__name__, greet.__doc__) == ("greet", "Say hello.")


def test_a_bare_context_lets_a_tool_be_tested_alone():
    ctx = Context()
    ctx.progress("nobody listens")
    assert (ctx.metadata, ctx.working_set, ctx.answers, ctx.approved) == ({}, {}, (), ())
    assert (ctx.attempt, ctx.cancelled) == (1, False)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"effect": "delete"}, "read, idempotent, write"),
        ({"on_unknown": "retry"}, "wait, tell_model"),
        ({"timeout": 0}, "positive number of seconds"),
        ({"timeout": math.nan}, "positive number of seconds"),
        ({"timeout": "5"}, "positive number of seconds"),
        ({"needs_approval": True}, "no option 'needs_approval'.*requires_approval"),
        ({"name": "has space"}, "cannot name a tool"),
        ({"name": "x" * 65}, "1 to 64"),
        ({"name": 5}, "name"),
        ({"description": 5}, "description"),
        ({"reconcile": "find_payment"}, "not callable"),
        ({"reconcile": lambda ctx, order, amount: None}, "not a parameter of the tool `refund`"),
        ({"requires_approval": lambda ctx, order, amount: True}, "not a parameter of the tool `refund`"),
    ],
)
def test_a_bad_tool_option_is_refused_at_once(options, words):
    with pytest.raises(UsageError, match=words):
        tool(refund, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": tool(refund)}, "brackets"),
        ({"tools": [refund, tool(refund)]}, "Two tools are named 'refund'"),
        ({"tools": ["refund"]}, "not a function"),
        ({"tools": [lambda: 1]}, "name="),
        ({"tools": [Shop.close]}, "from an instance"),
        ({"tools": lambda: []}, "must take the context"),
        ({"instructions": ["Be kind."]}, "must be text"),
        ({"instructions": lambda: "Be kind."}, "must take the context"),
        ({"model": "gpt"}, "openai:NAME"),
        ({"model": 5}, "not a model"),
        ({"fallback_models": "openai:small"}, "brackets"),
        ({"fallback_models": ScriptedModel([])}, "brackets"),
        ({"rules": Rule.ask()}, "must be a list"),
        ({"default_rule": "refuse"}, "allow, ask, deny"),
        ({"limits": {"steps": 3}}, "Limits"),
        ({"deps": lambda first, second: None}, "metadata"),
        ({"name": ""}, "1 to 200 characters"),
    ],
)
def test_a_bad_agent_option_is_refused_at_once(options, words):
    with pytest.raises(UsageError, match=words):
        Agent(**options)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ([["a", "b"]], {}, "pattern of tool names"),
        ([tool(refund)], {}, "pattern of tool names"),
        ([], {"when": lambda arguments: True}, r"\(ctx, arguments\)"),
        ([], {"reason": 5}, "reason"),
    ],
)
def test_a_bad_rule_is_refused_at_once(arguments, options, words):
    with pytest.raises(UsageError, match=words):
        Rule.ask(*arguments, **options)


@pytest.mark.parametrize(
    "given", [{"steps": 0}, {"steps": 1.5}, {"steps": True}, {"tokens": -1}, {"seconds": math.inf}]
)
def test_a_limit_must_be_a_positive_number(given):
    with pytest.raises(UsageError, match="is not a positive"):
        Limits(**given)


def test_a_limit_on_repeats_must_leave_room_for_the_warning():
    with pytest.raises(UsageError, match="3 or more"):
        Limits(repeats=2)


def test_a_rule_that_matches_no_tool_is_logged(caplog):
    Agent(tools=[refund], rules=[Rule.deny("refnud"), Rule.ask("ref*")])
    assert caplog.messages == [
        "The rule for 'refnud' matches none of the agent's own tools. Did you mean 'refund'?"
    ]
