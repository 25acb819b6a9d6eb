import subprocess
import sys

import pytest

from stepwell.errors import UsageError
from stepwell.mcp import MCPServer

SECRET = "sk-0123456789"


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_declaring_imports_no_sdk_and_starts_nothing():
    done = python(
        "import sys; from stepwell import Agent; from stepwell.mcp import MCPServer\n"
        "Agent(tools=[MCPServer('no-such-program')]); print(*sys.modules)"
    )
    assert done.returncode == 0 and not {"mcp", "jsonschema", "httpx2"} & set(done.stdout.split())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either"),
        ({"command": "x", "url": "http://localhost"}, "either"),
        ({"command": "x", "headers": {"a": SECRET}}, "either"),
        ({"url": "http://localhost", "env": {"a": SECRET}}, "either"),
        ({"command": ""}, "empty"),
        ({"command": "x", "args": f"--key {SECRET}"}, "must be a list"),
        ({"command": "x", "args": [8080]}, "in quotes"),
        ({"command": "x", "env": {"KEY": None}}, "NoneType"),
        ({"command": "x", "env": {f"KEY={SECRET}": ""}}, "`=`"),
        ({"url": SECRET}, "not an HTTP address"),
        ({"url": f"http://localhost:{SECRET}"}, "not an HTTP address"),
        ({"url": "http://localhost", "headers": {"Key": f"{SECRET}\nmore"}}, "line break"),
        ({"url": "http://localhost", "headers": {f"Key: {SECRET}": ""}}, "forbids"),
        ({"command": "x", "trusted": "false"}, "not a flag"),
        ({"command": "x", "prefix": "a.b"}, "prefix"),
        ({"command": "x", "include": [1]}, "patterns"),
        ({"command": "x", "timeout": 0}, "positive"),
    ],
)
def test_a_bad_option_is_refused_without_quoting_a_secret(options, words):
    with pytest.raises(UsageError, match=words) as raised:
        MCPServer(**options)
    assert SECRET not in str(raised.value)


def test_a_server_prints_only_its_name():
    server = MCPServer(url=f"http://me:{SECRET}@localhost/mcp?key={SECRET}", headers={"Key": SECRET})
    assert repr(server) == "MCPServer(name='localhost')"
