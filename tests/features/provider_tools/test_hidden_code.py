"""Anthropic's later search and fetch run code, so a rule against code must not be passed over."""

import pytest

from stepwell import Agent, ProviderTool, Rule
from stepwell.testing import ScriptedModel

LATER = {"type": "web_search_20260318"}
NO_CODE = Rule.deny("code_execution")


def agent(tool, rules):
    return Agent(ScriptedModel(["Done."]), tools=[tool], rules=rules)


@pytest.mark.parametrize(
    ("tool", "rule"),
    [
        (ProviderTool("web_search", LATER), NO_CODE),
        (ProviderTool("web_fetch", {"type": "web_fetch_20260209"}), Rule.ask("code_*")),
    ],
)
async def test_the_pair_is_refused(tool, rule):
    result = await agent(tool, [rule]).run("Go.", store=":memory:")
    assert result.reason == "agent_error" and "allowed_callers" in result.error


@pytest.mark.parametrize(
    ("options", "rules"),
    [
        (LATER, []),
        (LATER, [Rule.deny("*")]),
        ({**LATER, "allowed_callers": ["direct"]}, [NO_CODE]),
        ({"type": "web_search_20250305"}, [NO_CODE]),
        ({"type": "web_search_preview"}, [NO_CODE]),
    ],
)
async def test_a_search_that_runs_no_forbidden_code_goes_ahead(options, rules):
    result = await agent(ProviderTool("web_search", options), rules).run("Go.", store=":memory:")
    assert result.output == "Done."
