import json
from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import pytest
from pypdf import PdfReader

from stepwell.cli.checks.probes import PROBES
from stepwell.models.anthropic.model import AnthropicModel
from stepwell.models.wire.endpoint import ANTHROPIC
from tests.cli.helpers import stepwell
from tests.models.anthropic import wire
from tests.models.anthropic.wire import said, streamed, use
from tests.support.model_server import API_KEY, ModelServer, calls, error, stream
from tests.support.sdk_types.anthropic import check

CLAUDE, PLAIN = "anthropic:claude-opus-5-5", "openai-chat:small"
LOOK_UP, CODE = use("locker_code", locker=12), streamed(said("7391"))
SEARCHED = streamed(wire.SEARCH, wire.FOUND, said("3.15.", wire.WEB_CITATION))
HELLO = streamed(said("Hello."))


@pytest.fixture
def server(monkeypatch):
    """It stands in for Anthropic's own address too, so no test can reach that."""
    with ModelServer() as server:
        address = server.url.removesuffix("/v1")
        monkeypatch.setattr(AnthropicModel, "_provider", replace(ANTHROPIC, url=address))
        variables = {**server.environment, "ANTHROPIC_BASE_URL": address, "ANTHROPIC_API_KEY": API_KEY}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield server


def found(model, *arguments):
    outcome = stepwell("check", model, "--json", *arguments)
    assert outcome.status == (outcome.json["status"] == "failed")
    return {each["probe"]: (each["status"], each["detail"]) for each in outcome.json["probes"]}


# No read takes in all of this comment, so the texts on either side of it arrive apart.
IN_TWO_READS = wire.reply(wire.text(0, "1, "), b":" * 1_000_000 + b"\n\n", wire.text(1, "2"))


def read_the_pdf(request):
    [_, document] = request.json["messages"][0]["content"]
    [page] = PdfReader(BytesIO(b64decode(document["source"]["data"])), strict=True).pages
    return streamed(said(page.extract_text()))


def counted(**usage):
    return stream(wire.start(input_tokens=5, **usage), wire.text(0, "Hello."), wire.end())


def test_a_model_with_every_feature_passes_with_valid_requests_and_no_store(server, tmp_path):
    failure = {"type": "web_fetch_tool_result_error", "error_code": "unavailable"}
    ran = {"type": "code_execution_result", "stdout": "1", "stderr": "", "return_code": 0, "content": []}
    server.script(
        *(HELLO, IN_TWO_READS, wire.whole(said("Hello."))),
        *(streamed(LOOK_UP), CODE),
        *(streamed(LOOK_UP, use("locker_code", locker=35)), streamed(said("7391 and 4826"))),
        *(streamed(LOOK_UP), HELLO),
        streamed(said(json.dumps({"city": "Paris", "country": "France"}))),
        *(streamed(wire.SIGNED, LOOK_UP), CODE),
        *(streamed(said("Yellow.")), read_the_pdf),
        *(SEARCHED, HELLO),
        *(
            streamed(wire.server_call("web_fetch"), wire.server_result("web_fetch", failure), said("No.")),
            HELLO,
        ),
        streamed(wire.server_call("code_execution"), wire.server_result("code_execution", ran), said("1")),
        HELLO,
        *(streamed(use("search_tools", query="locker")), streamed(LOOK_UP), CODE),
        *(counted(cache_creation_input_tokens=5000), counted(cache_read_input_tokens=5000)),
    )
    outcome = stepwell("check", CLAUDE)
    *lines, total = outcome.out.splitlines()
    assert [line.split()[:2] for line in lines] == [
        [name, "not" if name == "file_search" else "passed"] for name in PROBES
    ]
    assert outcome.status == 0 and total.startswith("25 replies, 10,240 tokens in (5,000 cached), 125 out, ")
    assert "pdf             passed       native" in lines
    for request in server.requests:
        check(request.json)
    assert not (tmp_path / ".stepwell").exists()


def test_a_bad_key_stops_it_at_once_and_is_not_shown(server):
    server.script(wire.error(401, f"The key {API_KEY} is invalid.", "authentication_error"))
    outcome = stepwell("check", CLAUDE, "--only", "pdf")
    assert (outcome.status, len(server.requests), len(outcome.out.splitlines())) == (1, 1, 1)
    assert "is invalid" in outcome.out and "Stopped" in outcome.err and API_KEY not in outcome.out


def test_a_failure_has_the_providers_words_and_the_rest_go_on(server):
    server.script("Hello.", "1, 2", error(400, "No tools here."))
    server.default = "Blue."
    results = found(PLAIN, "--only", "streaming,tool_call,image", "--only", "usage")
    assert [status for status, _ in results.values()] == ["passed", "failed", "failed", "failed", "passed"]
    assert "No tools here." in results["tool_call"][1] and "yellow" in results["image"][1]


def test_what_a_model_lacks_is_no_failure(server):
    one_by_one = [calls(("locker_code", {"locker": number})) for number in (12, 35)]
    server.script("Hello.", *one_by_one, "7391, 4826", error(400, "This model cannot think."))
    server.default = "Hello."
    results = found(PLAIN, "--only", "parallel_calls,reasoning,code_execution,cache")
    assert [status for status, _ in results.values()] == ["passed", *["not_offered"] * 4]
    assert "cannot think" in results["reasoning"][1]


def test_a_refused_setting_is_not_offered_but_refused_history_is_a_failure(server):
    server.script(
        *(HELLO, wire.error(400, "tool_choice: it cannot be forced."), HELLO),
        *(streamed(wire.SIGNED, LOOK_UP), wire.error(400, "Invalid signature."), CODE),
        *(SEARCHED, wire.error(400, "Invalid encrypted_content."), HELLO),
        *(counted(cache_creation_input_tokens=5000), HELLO, HELLO),
    )
    results = found("anthropic:claude-sonnet-5-5", "--only", "tool_choice,reasoning,web_search,cache")
    assert [status for status, _ in results.values()] == ["passed", "not_offered", *["failed"] * 3]


def test_citations_are_sought_if_no_other_probe_gave_one(server):
    server.script(HELLO, SEARCHED)
    assert found(CLAUDE, "--only", "citations")["citations"] == ("passed", wire.PAGE["url"])


def test_file_search_waits_for_the_users_own_options(server, monkeypatch):
    monkeypatch.setattr(AnthropicModel, "supports_provider_tool", lambda _, tool: True)
    server.script(HELLO, HELLO, error(400))
    assert found(CLAUDE, "--only", "file_search")["file_search"][0] == "skipped"
    monkeypatch.setattr("stepwell.models.anthropic.server_tools.TYPES", {"file_search": "file_search"})
    assert (
        found(CLAUDE, "--only", "file_search", "--file-search", '{"ids": ["a"]}')["file_search"][0]
        == "failed"
    )
    assert server.requests[-1].json["tools"][0]["ids"] == ["a"]


def test_probes_can_be_skipped_and_a_wrong_name_costs_nothing(server):
    assert [stepwell("check", *words).status for words in ([CLAUDE, "--skip", "nope"], ["nope"])] == [2, 2]
    assert not server.requests
    server.script(HELLO)
    assert list(found(CLAUDE, "--skip", ",".join(PROBES))) == ["text"]
