"""A missing extra is reported where its feature is declared, with the command that installs it.

`tests/models/test_extras.py` has the same for models.
"""

import json
import shlex
import subprocess
import sys

import pytest

from stepwell import Agent, Limits, Runtime
from stepwell.errors import UsageError, install_hint
from stepwell.mcp import MCPServer
from stepwell.testing import ScriptedModel

COST = Limits(cost=1)


@pytest.mark.parametrize(
    ("extra", "module", "declare"),
    [
        ("mcp", "mcp", lambda: MCPServer("a-program")),
        ("mcp", "jsonschema", lambda: MCPServer("a-program")),
        ("embeddings", "onnxruntime", lambda: Agent("openai:a", semantic_search=True)),
        ("prices", "genai_prices", lambda: Agent("openai:a", limits=COST)),
        ("prices", "genai_prices", lambda: Agent("ollama:a", fallback_models=["groq:a"], limits=COST)),
    ],
)
def test_a_declaration_names_the_extra_that_it_lacks(monkeypatch, extra, module, declare):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"pip install .*\[{extra}\]"):
        declare()


def test_prices_are_not_asked_for_where_the_table_would_not_be_read(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    priced = ScriptedModel([])
    priced.name, priced.price = "openai:a", lambda usage: 0.1
    Agent("openai:a", limits=Limits(tokens=100))
    Agent("ollama:a", fallback_models=[priced], limits=COST)


BARE = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in "a2a acp fastapi onnxruntime prometheus_client psycopg starlette uvicorn".split():
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
from stepwell import Runtime
from stepwell.errors import UsageError

for line in sys.argv[1:]:
    try:
        exec(line)
        print("no error")
    except UsageError as error:
        print(error)
"""


def test_an_import_or_a_store_names_the_extra_that_it_lacks(tmp_path):
    """These import their packages at once, so only a new process can be without them."""
    declarations = {
        "postgres": "Runtime(store='postgresql:///never_opened')",
        "server": "from stepwell.server import Server",
        "a2a": "from stepwell.a2a import RemoteAgent",
        "embeddings": "from stepwell import CrossEncoder; CrossEncoder()",
        "acp": "from stepwell.cli.commands.acp import acp; acp(None, 'app.py')",
    }
    command = [sys.executable, "-c", BARE, *declarations.values()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for extra, line in zip(declarations, done.stdout.splitlines(), strict=True):
        assert line.endswith(install_hint(extra))


GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """Makes Stepwell seem installed from this source, in which HERE is a folder that exists."""

    def install(url, installer="pip", **origin):
        (folder := tmp_path / "stepwell-1.dist-info").mkdir()
        (folder / "INSTALLER").write_text(f"{installer}\n")
        (tmp_path / "a b.whl").touch()
        if url:
            origin["url"] = url.replace("HERE", str(tmp_path))
            (folder / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(tmp_path)
        return install_hint("mcp").replace(str(tmp_path), "HERE").removeprefix("Install it with: ")

    return install


@pytest.mark.parametrize(
    ("url", "origin", "arguments"),
    [
        ("file://HERE/a%20b.whl", {"archive_info": {}}, ["HERE/a b.whl[mcp]"]),
        ("file://HERE", {"dir_info": {}}, ["HERE[mcp]"]),
        ("file://HERE", {"dir_info": {"editable": True}}, ["-e", "HERE[mcp]"]),
        ("file://HERE", GIT, ["stepwell[mcp] @ git+file://localhostHERE@abc"]),
        ("ssh://git@a.example/s", GIT, ["stepwell[mcp] @ git+ssh://git@a.example/s@abc"]),
        ("https://token@a.example/s.whl", {}, ["stepwell[mcp] @ https://a.example/s.whl"]),
        (
            "https://git:secret@a.example/s",
            {**GIT, "subdirectory": "lib"},
            ["stepwell[mcp] @ git+https://a.example/s@abc#subdirectory=lib"],
        ),
    ],
)
def test_the_command_installs_from_the_recorded_source(installed, url, origin, arguments):
    assert shlex.split(installed(url, **origin)) == [sys.executable, "-m", "pip", "install", *arguments]


def test_what_uv_installed_gets_a_command_for_uv(installed):
    command = shlex.split(installed("file://HERE", "uv", dir_info={}))
    assert command == ["uv", "pip", "install", "--python", sys.executable, "HERE[mcp]"]


@pytest.mark.parametrize("url", [None, "file://HERE/gone.whl", "https://a.example/s.whl?signature=secret"])
def test_a_source_that_cannot_be_used_again_gets_a_placeholder(installed, url):
    assert "pip install 'PATH[mcp]'" in installed(url)


async def test_a_run_that_needs_prices_ends_with_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    async with Runtime(Agent(ScriptedModel([])), store=":memory:") as runtime:
        await runtime.set_budget("ann", COST)
        for options in ({"owner": "ann"}, {"limits": COST}):
            assert (await runtime.run("Hi.", **options)).error.endswith(install_hint("prices"))
