import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import Agent, Approve, Rule
from stepwell.kernel.format.model import TOOL_NAME
from stepwell.testing import call
from stepwell.toolsets.mcp import listing
from stepwell.toolsets.mcp.names import alias
from tests.support.agents import Script
from tests.support.runs import until
from tests.toolsets.mcp.helpers import NAMES, offer, raw_server, run


async def names(server):
    return [tool.name for tool in await server.tools()]


@pytest.mark.parametrize("kind", ["stdio notices", "stdio old notices"])
async def test_every_page_is_read_and_read_again_after_a_notice(site, kind):
    server = site.server(kind)
    assert await names(server) == await names(server) == NAMES
    assert site.ledger.count("listed") == 1
    site.offer(offer("change"), offer("new"))
    await run(server, call("change"))

    async def has_changed():
        return await names(server) == ["change", "new"]

    await until(has_changed)
    assert site.ledger.count("listed") == 2


async def test_a_server_without_notices_is_asked_for_each_run(site):
    server = site.server()
    await server.tools()
    site.offer(offer("new"))
    assert await names(server) == ["new"]


async def test_a_list_without_end_is_cut_off(caplog):
    assert await names(raw_server(offer("a"), cursor="endless")) == ["a"]
    assert "The rest are left out" in caplog.text
    assert await names(raw_server(offer("a"), cursor="same")) == ["a"]


async def test_an_empty_cursor_is_followed(monkeypatch, caplog):
    monkeypatch.setattr(listing, "MAX_TOOLS", 3)
    more = json.dumps({"result": {"tools": [offer("c")]}})
    assert await names(raw_server(offer("a"), offer("b"), cursor="", flags=[more])) == ["a", "b", "c"]
    # These servers meant it as the end. One refuses it, and the other starts again.
    for flags in ([json.dumps({"error": {"code": -32602, "message": "Bad cursor"}})], []):
        assert await names(raw_server(offer("a"), offer("b"), cursor="", flags=flags)) == ["a", "b"]
    assert not caplog.records


async def test_too_many_tools_are_cut_off(monkeypatch, caplog):
    monkeypatch.setattr(listing, "MAX_TOOLS", 2)
    assert await names(raw_server(*map(offer, "abc"))) == ["a", "b"]
    assert len(caplog.records) == 1


async def test_a_bad_tool_is_set_aside_with_one_warning_and_no_reference_is_fetched(caplog):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        remote = f"http://127.0.0.1:{listener.getsockname()[1]}/schema"
        bad = [
            {"name": "number", "inputSchema": 7},
            offer("array", {"type": "array"}),
            offer("typo", {"properties": {"a": {"type": "text"}}}),
            offer("remote", {"properties": {"a": {"$ref": remote}}}),
            offer("dangling", {"properties": {"a": {"$ref": "#/$defs/none"}}}),
            offer("loop", {"$ref": "#"}),
            offer("twin", {"required": ["a"]}),
        ]
        odd_output = {**offer("odd"), "outputSchema": {"type": 7}}
        server = raw_server(
            offer("good"), *bad, offer("twin"), None, odd_output, offer("x", {"type": "array"}), exclude="x"
        )
        assert await names(server) == await names(server) == ["good", "odd"]
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [record.getMessage().split("'")[3] for record in caplog.records] == [tool["name"] for tool in bad]


async def test_a_loosely_written_tool_is_offered_with_its_properties_in_order():
    fields = {"why": {"type": "string", "required": True}, "answer": "integer", "and": None}
    loose = {"name": "loose", "inputSchema": {"properties": fields}, "description": 7, "annotations": []}
    server = raw_server({"name": "bare"}, loose)
    _, model = await run(server, call("loose", why="so", answer="4"))
    bare, shown = (schema.parameters for schema in model.requests[0].tools)
    assert bare == {"type": "object", "properties": {}}
    assert (list(shown["properties"]), shown["required"]) == (["why", "answer", "and"], ["why"])
    assert json.loads(model.told[0]) == ["loose", {"why": "so", "answer": 4}]


async def test_patterns_choose_by_the_servers_names_and_the_prefix_is_not_sent():
    tools = map(offer, ["read_a", "read_b", "write_a"])
    server = raw_server(*tools, include=["read_*"], exclude=["*_b"], prefix="files_")
    _, model = await run(server, call("files_read_a"))
    assert [schema.name for schema in model.requests[0].tools] == ["files_read_a"]
    assert json.loads(model.told[0]) == ["read_a", {}]


async def test_hints_count_only_for_a_trusted_server():
    tools = offer("a", readOnlyHint=True), offer("b", idempotentHint=True), offer("c")
    for trusted, effects in ((True, ["read", "idempotent", "write"]), (False, ["write"] * 3)):
        assert [tool.spec.effect for tool in await raw_server(*tools, trusted=trusted).tools()] == effects


@given(st.text(max_size=80), st.text(max_size=80), st.sampled_from(["", "p_", "p" * 32]))
def test_aliases_are_valid_and_never_shared(one, other, prefix):
    made = alias(prefix, one)
    assert TOOL_NAME.fullmatch(made) and made.startswith(prefix)
    for rival in {other, made.removeprefix(prefix)} - {one}:
        assert alias(prefix, rival) != made


async def test_a_new_tool_cannot_take_over_an_approved_call():
    name = alias("", "pay.small")
    model = Script(call(name), "done")

    def agent(*tools):
        return Agent(model, tools=[raw_server(*map(offer, tools))], rules=[Rule.ask()])

    waiting = await agent("pay.small").run("go", thread="t")
    rivals = agent("pay/small", "pay_small", name, "pay.small")
    await rivals.run(thread="t", decisions=[Approve(waiting.pending[0].id)])
    assert json.loads(model.told[0]) == ["pay.small", {}]


@pytest.mark.parametrize("pattern", ["admin.delete", "admin_delete", "*delete"])
async def test_a_deny_rule_holds_for_a_tool_that_needed_an_alias(pattern):
    server = raw_server(offer("admin.delete"))
    _, model = await run(server, call(alias("", "admin.delete")), rules=[Rule.deny(pattern)])
    assert "denied" in model.told[0]


async def test_a_server_cannot_shadow_one_of_the_agents_own_tools():
    def refund():
        return "ours"

    result = await Agent(Script("done"), tools=[refund, raw_server(offer("refund"))]).run("go")
    assert "Two tools are named 'refund'" in result.error


async def test_arguments_are_checked_and_defaults_are_approved_and_sent():
    fields = {"path": {"type": "string"}, "depth": {"type": "integer", "default": 2}}
    server = raw_server(offer("tree", {"properties": fields, "required": ["path"]}))
    model = Script(call("tree", depth="x"), call("tree", path="."), "done")
    agent = Agent(model, tools=[server], rules=[Rule.ask("tree")])
    (item,) = (await agent.run("go", thread="t")).pending
    assert item.arguments == {"path": ".", "depth": 2}
    await agent.run(thread="t", decisions=[Approve(item.id)])
    assert "depth: 'x' is not of type 'integer'; 'path' is a required property" in model.told[0]
    assert json.loads(model.told[1]) == ["tree", item.arguments]
