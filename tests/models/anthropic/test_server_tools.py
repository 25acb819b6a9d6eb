from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from stepwell import Agent, ProviderTool
from stepwell.kernel.format.messages import without_opaque_blocks
from stepwell.models import Citation, Message, ProviderBlock, Reasoning, ToolResult
from stepwell.models.anthropic.model import AnthropicModel
from stepwell.models.anthropic.server_tools import MAX_READABLE_CHARACTERS
from tests.models.anthropic import wire
from tests.models.anthropic.helpers import HI, SCHEMA, content, kinds, respond, sent
from tests.models.anthropic.wire import FOUND, PAGE, SEARCH, WEB_CITATION, said

WEB, CODE = (ProviderTool("web_search"),), (ProviderTool("code_execution"),)
ANSWER = [SEARCH, FOUND, said("It opens "), said("at nine.", WEB_CITATION)]
RESULT = Message.user(ToolResult("toolu_1", "Seen."))
PRINTED = {"type": "bash_code_execution_result", "stdout": "4", "stderr": "", "return_code": 0, "content": []}
RAN = [
    wire.server_call("bash_code_execution", command="bc"),
    wire.server_result("bash_code_execution", PRINTED),
]


def fetched(text):
    source = {"type": "text", "media_type": "text/plain", "data": text}
    document = {"type": "document", "source": source, "title": "Hours", "citations": {"enabled": True}}
    result = {"type": "web_fetch_result", "url": PAGE["url"], "content": document}
    return [wire.server_call("web_fetch", url=PAGE["url"]), wire.server_result("web_fetch", result)]


async def turn_of(server, model, *blocks, **ending):
    server.script(wire.streamed(*blocks, **ending))
    return (await respond(model)).message


def look() -> str:
    """Look around."""
    return "A door."


async def test_tools_are_offered_with_their_options_and_one_that_the_api_lacks_is_left_out(
    server, model, named
):
    tools = (ProviderTool("web_search", {"max_uses": 2}), ProviderTool("web_fetch"), *CODE)
    await respond(model, provider_tools=(*tools, ProviderTool("file_search")))
    assert sent(server)["tools"] == [
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 2},
        {"type": "web_fetch_20250910", "name": "web_fetch", "citations": {"enabled": True}},
        {"type": "code_execution_20250825", "name": "code_execution"},
    ]
    assert not named("small").supports_provider_tool(*WEB)


@pytest.mark.parametrize("reply", [wire.streamed, wire.whole])
async def test_a_search_is_read_with_its_citations_and_goes_back_as_it_came(server, model, reply):
    server.script(reply(*ANSWER, said("\n\n"), said("Enjoy.")))
    message = (await respond(model, provider_tools=WEB)).message
    assert [(part.tool, part.text) for part in message.parts[:2]] == [
        ("web_search", "searched for museum hours"),
        ("web_search", "found Hours (https://museum.example/hours)"),
    ]
    assert message.text == "It opens at nine.\n\nEnjoy."
    assert message.citations == [Citation(**PAGE, quote="Nine.", origin="anthropic", opaque=WEB_CITATION)]
    await respond(model, HI, message, HI, provider_tools=WEB)
    assert content(server, 1) == [*ANSWER[:3], said("at nine.\n\n", WEB_CITATION), said("Enjoy.")]


async def test_another_origin_and_a_turn_that_lost_its_own_form_get_text(server, other_server, model):
    message = await turn_of(server, model, *ANSWER)
    await respond(AnthropicModel("claude-opus-5-5", base_url=other_server.url), HI, message, HI)
    await respond(model, HI, without_opaque_blocks(message), HI)
    assert (
        content(server, 1)
        == content(other_server, 1)
        == [
            *(said(part.as_text()) for part in message.parts[:2]),
            said("It opens "),
            said("at nine."),
        ]
    )


async def test_a_run_goes_on_across_a_pause_and_a_result_that_comes_a_turn_late(server, model):
    second = {**SEARCH, "id": "srvtoolu_2"}
    late = [{**FOUND, "tool_use_id": "srvtoolu_2"}, said("At nine.", WEB_CITATION)]
    server.script(
        wire.streamed(SEARCH, reason="pause_turn"),
        wire.streamed(FOUND, second, wire.use("look"), reason="tool_use"),
        wire.streamed(*late),
    )
    agent = Agent(model, tools=[look, *WEB])
    result = await agent.run("When?", thread="t", store=":memory:")
    await agent.run("Thanks.", thread="t", store=":memory:")
    assert (result.output, result.citations) == ("At nine.", (Citation(**PAGE, quote="Nine."),))
    assert sent(server, 1)["messages"][-1]["content"] == [SEARCH]
    assert sent(server, 2)["messages"] == sent(server)["messages"][:3]
    assert (content(server, 1)[:3], content(server, 3)) == ([SEARCH, FOUND, second], late)


@pytest.mark.parametrize(
    ("following", "tools"),
    [(Message.user(*RESULT.parts, "Stop."), WEB), (RESULT, ())],
    ids=["text", "denied"],
)
async def test_a_call_that_can_no_longer_run_goes_back_as_text(server, model, following, tools):
    message = await turn_of(server, model, SEARCH, wire.use("look"))
    await respond(model, HI, message, following, provider_tools=tools)
    assert kinds(content(server, 1)) == ["text", "tool_use"]


async def test_a_paused_turn_that_cannot_be_resumed_is_followed_by_a_user_turn(server, model):
    await respond(model, HI, Message.assistant(ProviderBlock("web_search", "found it", "other", {"id": 1})))
    assert content(server) == [said("Go on.")]


async def test_a_result_whose_call_was_compacted_goes_as_text_with_what_depends_on_it(server, model):
    inner = {**SEARCH, "caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_0"}}
    outer = wire.server_result("bash_code_execution", PRINTED, "srvtoolu_0")
    message = await turn_of(server, model, inner, FOUND, outer, said("At nine.", WEB_CITATION))
    await respond(model, HI, message, HI, provider_tools=WEB)
    assert [list(block) for block in content(server, 1)] == [["type", "text"]] * 4


async def test_blocks_that_were_stored_as_reasoning_go_on(server, model):
    old = Message.assistant(Reasoning("", "anthropic", SEARCH), "Wait.")
    new = await turn_of(server, model, FOUND)
    await respond(model, HI, replace(old, parts=old.parts + new.parts), HI)
    assert content(server, 1) == [SEARCH, said("Wait."), FOUND]
    await respond(model, HI, old, HI)
    assert content(server, 1) == [said("Wait.")]


async def test_blocks_that_the_server_refuses_go_as_text(server, model):
    message = await turn_of(server, model, *ANSWER)
    server.script(wire.error(400, "messages.1.content.3.citations.0: Invalid encrypted_index"))
    await respond(model, HI, message, HI, provider_tools=WEB)
    assert set(kinds(content(server, 1))) == {"text"}


async def test_a_fetched_page_is_cited_by_its_address_in_later_turns_too(server, model):
    cited = said("At nine.", wire.document_citation("Hours"))
    message = await turn_of(server, model, *fetched("Nine. " * 5000), cited)
    assert MAX_READABLE_CHARACTERS < len(message.parts[1].text) < MAX_READABLE_CHARACTERS + 30
    server.script(wire.whole(cited))
    later = (await respond(model, HI, message, HI)).message
    assert content(server, 1)[-1] == cited
    assert [each.url for each in message.citations + later.citations] == [PAGE["url"]] * 2
    await respond(model, HI, message, HI, output_schema=SCHEMA, provider_tools=(ProviderTool("web_fetch"),))
    assert b"citations" not in server.requests[-1].body


async def test_code_and_errors_are_readable(server, model):
    error = wire.server_result(
        "web_search", {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    )
    assert [(part.tool, part.text) for part in (await turn_of(server, model, *RAN, error)).parts] == [
        ("code_execution", "ran bc"),
        ("code_execution", "exited with 0\n4"),
        ("web_search", "failed with unavailable."),
    ]


@pytest.mark.parametrize(
    ("age_days", "tools", "is_sent"), [(1, CODE, True), (31, CODE, False), (1, WEB, False)]
)
async def test_the_container_is_used_again_while_it_lives(server, model, age_days, tools, is_sent):
    container = {"id": "container_1", "expires_at": (datetime.now(UTC) - timedelta(age_days)).isoformat()}
    message = await turn_of(server, model, *RAN, container=container)
    await respond(model, HI, message, HI, provider_tools=tools)
    assert (sent(server).get("container") == "container_1") is is_sent
    assert content(server, 1) == RAN


async def test_a_container_that_is_gone_is_asked_for_once(server, model, caplog):
    message = await turn_of(server, model, *RAN, container={"id": "container_1"})
    server.script(wire.error(404, "Container not found.", "not_found_error"))
    for _ in range(2):
        await respond(model, HI, message, HI, provider_tools=CODE)
    assert ["container" in each.json for each in server.requests[1:]] == [True, False, False]
    assert "runs in a new one" in caplog.text
