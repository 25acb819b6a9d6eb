"""An agent with a workspace, whose scripted model makes the calls that its message lists."""

import json
import os
from pathlib import Path

import pytest

from stepwell import Agent
from stepwell.testing import FunctionModel, call
from stepwell.workspace import Workspace
from stepwell.workspace.sandboxes import bubblewrap

needs_bubblewrap = pytest.mark.skipif(bool(bubblewrap.why_unusable()), reason=str(bubblewrap.why_unusable()))


def sh(command):
    return ["shell", {"command": command}]


def write(path, content):
    return ["write_file", {"path": path, "content": content}]


def script(*steps):
    """Each step is a tool's name and arguments, or a list of such, to be called at once."""
    return json.dumps(steps)


def follow_the_script(request):
    """Its answer is a JSON list of all that it was told since the script."""
    told, turns = [], 0
    for message in reversed(request.messages):
        turns += message.role == "assistant"
        for part in reversed(message.parts if message.role == "user" else ()):
            if getattr(part, "notice", True) is False and part.text.startswith("[["):
                if turns == len(steps := json.loads(part.text)) or turns > len(steps):
                    return json.dumps(told[::-1])
                step = steps[turns] if isinstance(steps[turns][0], list) else [steps[turns]]
                return [call(name, **arguments) for name, arguments in step]
            if hasattr(part, "call_id") or getattr(part, "notice", False):
                told.append(part.text)
    return "[]"


def worker(name="worker", **options):
    return Agent(FunctionModel(follow_the_script), name=name, **options)


def coder(source=None, tools=(), subagents=(), **options):
    return worker(
        "coder", capabilities=[Workspace(source, **options)], tools=list(tools), subagents=subagents
    )


async def do(runtime, *steps, thread="t"):
    """What the model was told."""
    result = await runtime.run(script(*steps), thread=thread)
    assert result.status == "completed", result
    return json.loads(result.output)


async def contents(runtime, thread="t", at=None):
    files = await runtime.files(thread, at)
    return {path: (await files.read(path)).decode() for path in files.paths}


def fill(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def on_disk(folder):
    found = (x for x in Path(folder).rglob("*") if x.is_file() and not x.is_symlink())
    return {os.fspath(x.relative_to(folder)): x.read_text() for x in found}
