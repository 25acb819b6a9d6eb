"""What a file declares, however it was saved, and what its slips are told."""

import codecs
import inspect
import json
import re
from pathlib import Path

import pytest

from stepwell import Limits, ModelSettings, ProviderTool, Rule
from stepwell.cli.agent_file import keys, load
from stepwell.errors import UsageError
from stepwell.mcp import MCPServer
from tests.cli.helpers import stepwell

PAGE = (Path(__file__).parents[3] / "docs/guides/agent-files.md").read_text("utf-8")
BLOCKS = re.findall(r"^```toml\n(.*?)^```", PAGE, re.S | re.M)
SERVER = '[servers.a]\ncommand = "tool"\n'
SECRET = "hunter2 hunter2!"


def declare(content, name="agent.toml"):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path, name)


def refusal(content, name="agent.toml"):
    with pytest.raises(UsageError) as caught:
        declare(content, name)
    return str(caught.value)


def servers(agent):
    return [each.capability.server for each in agent.capabilities if hasattr(each.capability, "server")]


def same(server, expected):
    return vars(server) == vars(expected)


def client_file(**fields):
    return json.dumps({"mcpServers": {"a": fields}})


@pytest.mark.parametrize("block", BLOCKS, ids=range(len(BLOCKS)))
def test_each_file_in_the_manual_loads(block, monkeypatch, caplog):
    monkeypatch.setenv("TICKETS_TOKEN", "token")
    Path("mcp.json").write_text(re.search(r"^```json\n(.*?)^```", PAGE, re.S | re.M)[1])
    agent = declare(block)
    assert agent.capabilities and agent.rules and not caplog.records


def test_every_key_reaches_the_agent(monkeypatch):
    monkeypatch.setenv("TICKETS_TOKEN", "token")
    monkeypatch.setenv("STEPS", "7")
    monkeypatch.delenv("MODEL", raising=False)
    agent = declare(BLOCKS[1])
    assert (agent.name, agent.model, agent.fallback_models) == ("desk", "openai:NAME", ("local",))
    assert agent.instructions == "Answer from the handbook.\nSay so when it has no answer.\n"
    assert agent.settings == ModelSettings(temperature=0.2)
    assert agent.limits == Limits(steps=7, pending_seconds=86400)
    denial = Rule.deny("tickets_delete*", reason="Tickets are closed, never deleted.")
    assert agent.rules == (Rule.allow("read_*"), Rule.allow("tickets_search"), denial)
    handbook, tickets = servers(agent)
    local = {"args": ["server.js", r"C:\Shared\Handbook"], "env": {"LOG_LEVEL": "warn"}, "cwd": Path.cwd()}
    assert same(handbook, MCPServer("node", name="handbook", trusted=True, **local))
    remote = {"url": "https://tickets.example.com/mcp", "headers": {"Authorization": "Bearer token"}}
    assert same(
        tickets, MCPServer(name="tickets", prefix="tickets_", exclude="admin_*", timeout=60, **remote)
    )


def test_a_file_can_say_all_that_a_server_takes():
    assert set(inspect.signature(MCPServer).parameters) - {"name"} == set(keys.SERVER) - {"disabled"}
    assert servers(declare(SERVER + "timeout = false"))[0]._policy.timeout_seconds is None


def test_by_default_every_call_asks_and_no_server_is_trusted():
    for agent in (declare(SERVER), declare(client_file(command="tool"), "mcp.json")):
        assert (agent.default_rule, agent.rules, agent.model) == ("ask", (), None)
        assert same(*servers(agent), MCPServer("tool", name="a", cwd=Path.cwd()))


@pytest.mark.parametrize(("file", "name"), [("desk/agent.toml", "desk"), ("desk/My bot.TOML", "My bot")])
def test_the_name_comes_from_the_file(file, name):
    assert declare(SERVER, file).name == name


def test_paths_start_at_the_file():
    Path("desk").mkdir()
    Path("desk/more.json").write_text('{"mcpServers": {"j": {"command": "tool"}}}')
    agent = declare(
        'model = "local:m.gguf"\nmcp_files = ["more.json"]\n'
        '[servers.a]\ncommand = "./bin/my tool"\ncwd = "data"\n'
        '[servers.b]\ncommand = "~/tool"\ncwd = "${PWD}"',
        "desk/agent.toml",
    )
    folder, (j, a, b) = Path.cwd() / "desk", [server._target for server in servers(agent)]
    assert agent.model == f"local:{folder / 'm.gguf'}" and j.cwd == str(folder)
    assert (a.command, a.cwd) == (str(folder / "bin" / "my tool"), str(folder / "data"))
    assert (b.command, b.cwd) == (str(Path.home() / "tool"), str(Path.cwd()))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${TRICKY}", 'a b "${PLAIN}" $${ \\1'),
        ("${PLAIN}/${env:PLAIN}", "x/x"),
        ("${PLAIN:-d} ${EMPTY:-d} ${UNSET:-d:-e} <${EMPTY}${UNSET:-}>", "x d d:-e <>"),
        ("$${PLAIN} $PLAIN $$ $", "${PLAIN} $PLAIN $$ $"),
    ],
)
def test_variables_are_expanded_once_into_one_argument(written, value, monkeypatch):
    for name, held in {"TRICKY": 'a b "${PLAIN}" $${ \\1', "PLAIN": "x", "EMPTY": ""}.items():
        monkeypatch.setenv(name, held)
    assert servers(declare(f'{SERVER}args = ["{written}", 80]'))[0]._target.args == (value, "80")


@pytest.mark.parametrize(
    "content",
    [
        'model = "${S}"',
        'fallback_models = ["x${S}"]',
        'name = "${S}\\u0001"',
        'default_rule = "${S}"',
        'mcp_files = ["${S}"]',
        'limits.steps = "${S}"',
        'settings.stream = "${S}"',
        'rules = [{ deny = "${S}" }]',
        'servers.a.url = "${S}"',
        SERVER + 'prefix = "${S}"',
        SERVER + 'timeout = "${S}"',
    ],
)
def test_no_error_shows_what_a_variable_holds(content, monkeypatch):
    monkeypatch.setenv("S", SECRET)
    assert "hunter" not in refusal(content)


def test_a_disabled_server_needs_no_variable():
    assert not declare(SERVER + 'disabled = true\nargs = ["${UNSET}"]').capabilities


SAVINGS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: codecs.BOM_UTF8 + text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16 le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16 be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_means_the_same_however_it_is_saved(saving):
    save = SAVINGS[saving]
    agent = declare(save('instructions = """\nCafé “open”\n5 €"""\ndefault_rule = "DENY "\n'))
    assert (agent.instructions, agent.default_rule) == ("Café “open”\n5 €", "deny")
    agent = declare(save('{"mcpServers": // Ours\n{"a": {"command": "x", "args": ["é//,]",],},}}'), "m.json")
    assert servers(agent)[0]._target.args == ("é//,]",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('\nname = "Привет"'.encode("cp1251"), "line 2: this is not UTF-8"),
        ('name = "café"'.encode("cp1252"), "line 1: this is not UTF-8. Save it as UTF-8"),
        ("name = 'x'".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        ("name = 'x'".encode("utf-16")[:-1], "Save it as UTF-8"),
        (b"{\\rtf1\\ansi", "Save it as plain text"),
        pytest.param(b"#" * 1_000_001, "limit of 1,000,000 bytes", id="large"),
        pytest.param("a = " + "[" * 5000, "too deep", id="deep"),
        (" \n", "is empty"),
        ("\nname = “x”", "not valid TOML: .*line 2, column 8.* straight quotes"),
        (SERVER + r'cwd = "C:\Users\ann"', "line 3, .*Windows path"),
        (SERVER + r'cwd = "tools\new"', "`servers.a.cwd` .*Windows path"),
        (SERVER + r'args = ["--in=C:\temp"]', r"`servers.a.args\[1\]` .*Windows path"),
        (r'instructions = "Look in C:\notes."', "Windows path"),
        (SERVER + 'args = "-a -b"', "`servers.a.args` must be a list"),
        (SERVER + 'args = ["\u2013port"]', "long dash"),
        ('fallback_models = "local"', "must be a list"),
        ('[servers.a]\ncommand = "npx -y files"', "the program alone"),
        ('[rules]\nallow = "a"', r"`rules` .*\[\[rules\]\]"),
        ('[[rules]]\nallow = "a"\nask = "b"', "exactly one of"),
        ('[[rules]]\ndeny = "a, b"', "Write several as a list"),
        ('[[rules]]\nallow = "a"\nreason = "r"', "only for `ask` and `deny`"),
        ('[[servers]]\ncommand = "x"', r"\[servers.NAME\], in single"),
        ('[servers]\ncommand = "x"', r"\[servers.NAME\]"),
        ("[[limits]]\nsteps = 1", r"\[limits\], in single"),
        ('[limits]\nsteps = 5\nmodel = "local"', r"`limits.model` .* the last \[table\] above it"),
        (SERVER + '[servers.a.env]\nA = "1"\ndefault_rule = "deny"', "default_rule` is in the wrong place"),
        (SERVER + '[ servers.a.env ] # Ours\n  exclude="rm"', "exclude` is in the wrong place"),
        ('modle = "local"', "`modle` is not a known key. The keys here are: name, model"),
        (SERVER + "trust = true", "`servers.a.trust` .* trusted"),
        ('[[rules]]\nask = "a"\n[[rules]]\ndney = "b"', r"`rules\[2\].dney` .* deny"),
        ('default_rule = "never"', '"allow", "ask" or "deny"'),
        ("limits.steps = 0", "above 0"),
        ("limits.steps = true", "a whole number"),
        ("settings.temperature = nan", "must be a number"),
        ("[servers.a]\ntrusted = true", "`servers.a` needs either a `command`"),
        (SERVER + 'headers = { A = "b" }', "no use in a server with a `command`"),
        (SERVER + 'env.A = "${UNSET}"', "`servers.a.env.A` needs the environment variable UNSET"),
        ('name = "${A:-${B}}"', r"\$\$\{ for the two characters"),
        ('name = "${A"', "not a variable"),
    ],
)
def test_a_slip_gets_its_place_cause_and_remedy(content, message):
    told = refusal(content)
    assert told.startswith("agent.toml") and re.search(message, told), told


def test_what_only_looks_like_a_slip_is_kept():
    other = '[servers.b]\ncommand = "tool"\n[servers.b.env]\nA = "1"'
    assert len(servers(declare(f'model = "local"\n{SERVER}env = {{ model = "m" }}\n{other}'))) == 2
    agent = declare(f'instructions = """Plan C:\nwait"""\n{SERVER}env = {{ model = "m" }}')
    assert agent.instructions == "Plan C:\nwait" and servers(agent)[0]._target.env == (("model", "m"),)


def test_the_command_refuses_a_bad_file_before_it_makes_a_store():
    Path("bot.toml.txt").write_text(SERVER)
    for app, message in [("bot.toml", "missing"), ("bot.toml.txt", "with .txt"), ("a.toml:b", "Leave out")]:
        done = stepwell("run", app, "hi")
        assert done.status == 2 and message in done.err and not Path(".stepwell").exists()


URL = "http://127.0.0.1:1/mcp"


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"type": "http", "url": URL, "headers": {"A": "b"}}, {"headers": {"A": "b"}}),
        ({"type": "streamableHttp", "url": URL, "disabled": False, "autoApprove": []}, {}),
        ({"transport": "streamable-http", "serverUrl": URL, "env": {}, "args": None, "enabled": True}, {}),
        ({"httpUrl": URL, "timeout": 30000, "includeTools": ["a"]}, {"timeout": 30, "include": ["a"]}),
        ({"url": URL, "timeout": 60, "disabledTools": ["b"]}, {"timeout": 60, "exclude": ["b"]}),
    ],
)
def test_each_clients_spelling_gives_the_same_server(fields, options, caplog):
    agent = declare(client_file(**fields), "mcp.json")
    assert same(*servers(agent), MCPServer(url=URL, name="a", **options)) and not caplog.records


def test_an_editors_file_works_from_its_project():
    content = '{"servers": {"a": {"type": "stdio", "command": "x", "args": ["${workspaceFolder}"]}}}'
    expected = MCPServer("x", [Path.cwd()], name="a", cwd=Path.cwd())
    assert same(*servers(declare(content, ".vscode/mcp.json")), expected)


@pytest.mark.parametrize(
    "fields",
    [{"autoApprove": ["x"]}, {"alwaysAllow": ["*"]}, {"trust": True}, {"trusted": True}, {"envFile": ".env"}],
)
def test_a_key_that_is_not_used_loosens_nothing_and_is_named(fields, caplog):
    agent = declare(client_file(url=URL, **fields), "mcp.json")
    assert (agent.default_rule, agent.rules) == ("ask", ())
    assert same(*servers(agent), MCPServer(url=URL, name="a"))
    assert f"`mcpServers.a.{next(iter(fields))}`" in caplog.text and "not used" in caplog.text


def test_whatever_else_is_left_out_or_in_doubt_is_named(caplog):
    listed = {
        "old": {"type": "sse", "url": URL},
        "off": {"command": "${UNSET}", "enabled": False},
        "on": {"url": URL, "timeout": 2000, "headers": {"Key": "$KEY"}},
    }
    agent = declare(json.dumps({"mcpServers": listed, "theme": "dark"}), "mcp.json")
    assert [server.name for server in servers(agent)] == ["on"]
    for words in ("`theme`", "this server is left out", "read as seconds", "write ${NAME}"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"mcpservers": {}}', 'lists no MCP servers. Write {"mcpServers"'),
        ("[]", "must be a table"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "`a` is given twice"),
        ('/* a\nb */ {"a": "C:\\Users"}', "line 2 column .*Windows path"),
        ("{“mcpServers”: {}}", "straight quotes"),
        (client_file(command="x", disabeld=True), "Did you mean `disabled`"),
        (client_file(command="x", disabled=True), "no MCP server to use"),
        (client_file(command="x", cwd="C:\temp"), "Windows path"),
        (client_file(command="x", type="http"), "has a `url`, and it has none"),
        (client_file(command="x", env={"A": None}), "is null"),
        (client_file(command="x", env={"A": "${input:key}"}), "`mcpServers.a.env.A` .* not a variable"),
        (client_file(url=URL, httpUrl=URL), "says the same as `url`"),
    ],
)
def test_a_slip_in_a_json_file_is_explained(content, message):
    told = refusal(content, "mcp.json")
    assert told.startswith("mcp.json") and re.search(message, told), told


def test_a_toml_file_adds_to_a_json_server_but_does_not_replace_it():
    Path("mcp.json").write_text(client_file(url=URL, disabledTools=["drop"]))
    start = 'mcp_files = ["mcp.json"]\n[servers.a]\n'
    expected = MCPServer(url=URL, name="a", exclude="drop", prefix="a_", trusted=True)
    assert same(*servers(declare(start + 'prefix = "a_"\ntrusted = true')), expected)
    assert not declare(start + "disabled = true").capabilities
    assert "mcp.json declares this server" in refusal(start + 'command = "x"')
    assert "also set in mcp.json" in refusal(start + 'exclude = ["other"]')
    assert "as an earlier file does" in refusal('mcp_files = ["mcp.json", "mcp.json"]')


def test_it_declares_provider_tools_tool_search_and_every_setting():
    agent = declare('provider_tools = ["web_fetch"]\ntool_search = true\n[settings]\nstop = "END"\n')
    assert (list(agent.provider_tools), agent.tool_search) == ([ProviderTool("web_fetch")], True)
    assert agent.settings.stop == ("END",)
    agent = declare(
        'tool_search = ["git_*"]\n[provider_tools.web_search]\nmax_uses = 3\n'
        '[settings]\nseed = 0\nstop = ["a", "b"]\ntool_choice = "none"\nextra_body = { a = { b = [1] } }\n'
    )
    assert list(agent.provider_tools) == [ProviderTool("web_search", {"max_uses": 3})]
    assert agent.tool_search == ["git_*"]
    assert agent.settings == ModelSettings(
        seed=0, stop=("a", "b"), tool_choice="none", extra_body={"a": {"b": [1]}}
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('provider_tools = ["search"]', "web_search"),
        ("[provider_tools.search]", "web_search"),
        ("[provider_tools.web_search]\nsince = 2020-01-01", "date in quotes"),
        ('[settings.extra_body]\nkey = "${HOME}"', "takes no variable"),
    ],
)
def test_what_goes_to_the_provider_is_checked(content, words):
    assert words in refusal(content)
