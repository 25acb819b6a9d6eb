"""The keys for approvers, untrusted content, redaction and guards."""

import pytest

from stepwell import ProviderTool, Rule
from tests.cli.agent_file.test_declaration import SECRET, SERVER, declare, refusal, servers
from tests.cli.helpers import stepwell
from tests.support.model_server import ModelServer

GUARD = '[[guards]]\ncheck = "It is kind."\n'


def test_the_keys_reach_the_rules_and_the_sources():
    agent = declare(
        f"{SERVER}untrusted = true\n[provider_tools.web_search]\nuntrusted = true\nmax_uses = 2\n"
        '[[rules]]\nask = "pay"\napprovers = 2\nwho = ["ann", " bob"]\nexclude_requester = true\n'
        '[[rules]]\nallow = "*"\ndespite_untrusted = true\n'
    )
    assert list(agent.rules) == [
        Rule.ask("pay", approvers=2, who=["ann", "bob"], exclude_requester=True),
        Rule.allow(despite_untrusted=True),
    ]
    assert servers(agent)[0]._policy.untrusted
    assert list(agent.provider_tools) == [ProviderTool("web_search", {"max_uses": 2}, untrusted=True)]
    assert declare("[workspace]\nuntrusted = true").capabilities[0].capability.tools[-1].spec.is_untrusted


def test_a_file_redacts_and_has_a_model_judge(monkeypatch):
    declare(
        f"model = 'openai:scripted'\n[redact]\npatterns = ['\\b\\d{{4}}\\b']\nreplacement = '[pin]'\n"
        f"{GUARD}on = 'input'\n{GUARD}on = 'answer'\non_fail = 'ask'"
    )
    with ModelServer("PASS", "Go away.", "FAIL") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        (item,) = stepwell("run", "agent.toml", "It is 1234.", "--json").json["pending"]
    assert (item["about"], item["arguments"]) == ("answer", {"answer": "Go away."})
    assert all(b"It is [pin]." in request.body for request in server.requests[:2])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[[rules]]\nallow = "pay"\napprovers = 2', "`rules[1].approvers` belongs in an `ask` rule"),
        ('[[rules]]\nask = "pay"\ndespite_untrusted = true', "belongs in an `allow` rule"),
        ('[[rules]]\nask = "pay"\napprovers = 0', "`approvers` is out of range"),
        ('[[rules]]\nask = "pay"\napprovers = 2\nwho = ["${SECRET}"]', "`who` has 1 name(s)"),
        ('[[rules]]\nask = "pay"\nwho = "ann"', "must be a list"),
        ('[[rules]]\nask = "pay"\nwho = ["${UNSET:-}"]', "`rules[1].who[1]` must be a name"),
        ("[redact]\npatterns = []", "needs `patterns`"),
        ('[redact]\npatterns = ["\\bpin"]', "Put it in single quotes"),
        ("[redact]\npatterns = ['(?P<${SECRET}>']", "`redact.patterns[1]` must be a regular expression"),
        ('[guards]\ncheck = "x"', "in double brackets"),
        (GUARD, "what it is `on`"),
        (f'{GUARD}on = "${{SECRET}}"', "must be one of input, tool_call"),
        (f'{GUARD}on = "input"\ntools = "pay"', "for a guard on calls or results"),
        (f'{GUARD}on = "tool_call"\ntools = []', "nothing would be checked"),
    ],
)
def test_a_slip_is_named_without_what_a_variable_holds(text, said, monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    assert said in (error := refusal(text)) and SECRET not in error


def test_a_doubled_backslash_and_two_names_in_one_get_warnings(caplog):
    declare("[redact]\npatterns = '\\\\d+'\n[[rules]]\nask = 'pay'\nwho = ['ann, bob']")
    assert "matches a backslash itself" in caplog.text and "is read as one name" in caplog.text
