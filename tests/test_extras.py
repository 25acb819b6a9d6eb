"""A missing extra is reported where its feature is declared, with the command that installs it.

`tests/models/test_extras.py` has the same for models.
"""

import subprocess
import sys

import pytest

from stepwell import Agent, Limits
from stepwell.errors import UsageError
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
    with pytest.raises(UsageError, match=rf"pip install 'PATH\[{extra}\]'.*git\+URL"):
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
        assert f"pip install 'PATH[{extra}]'" in line
