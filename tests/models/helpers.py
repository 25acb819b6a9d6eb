import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from stepwell.models import Delta, Message, ModelError, ModelRequest, ModelSettings, Reasoning, Transcript
from stepwell.models.wire.events import Event

CAPTURES = Path(__file__).with_name("captures")
"""Raw replies of llama.cpp's server, running SmolLM2-360M-Instruct."""

SCRIPT_PRELUDE = """
import asyncio, os, sys
from stepwell.models import *

def ask(spec):
    return resolve(spec).respond(ModelRequest("", Transcript([Message.user("Hi")])), lambda _: None)
"""


def request(*turns, system="", tools=(), **settings):
    return ModelRequest(system, Transcript(turns or [Message.user("Hi")]), tools, ModelSettings(**settings))


async def ask(model, *turns, **options):
    return await model.respond(request(*turns, **options), lambda _: None)


async def fault_of(model, *turns, **options):
    with pytest.raises(ModelError) as caught:
        await ask(model, *turns, **options)
    return caught.value.fault


def script(source, prelude=SCRIPT_PRELUDE):
    return [sys.executable, "-X", "dev", "-c", prelude + textwrap.dedent(source)]


def run_script(source, prelude=SCRIPT_PRELUDE):
    finished = subprocess.run(script(source, prelude), capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished


def wait_until(condition):
    """The suite's own timeout fails a test that waits for ever."""
    while not condition():
        time.sleep(0.02)


async def ask_and_listen(model, *turns, **options):
    """The reply, once its pieces are seen to add up to it."""
    heard = []
    reply = await model.respond(request(*turns, **options), heard.append)
    assert_adds_up(heard, reply)
    return reply


def read_events(reader_type, *events, max_tokens=None):
    """The reply that a reader makes of these events, once its pieces are seen to add up to it."""
    heard = []
    reader = reader_type(heard.append, "here", max_tokens)
    for each in events:
        reader.read_event(Event("message", json.dumps(each)))
    reply = reader.reply()
    assert_adds_up(heard, reply)
    return reply


def assert_adds_up(heard, reply):
    deltas = [piece for piece in heard if isinstance(piece, Delta)]
    thoughts = [part.text for part in reply.message.parts if isinstance(part, Reasoning)]
    assert "".join(piece for piece in heard if isinstance(piece, str)) == reply.message.text
    assert "".join(delta.text for delta in deltas if delta.channel == "reasoning") == "".join(thoughts)
    arguments = {}
    for delta in deltas:
        if delta.channel == "arguments":
            assert delta.tool in ("", reply.message.calls[delta.call].name)
            arguments[delta.call] = arguments.get(delta.call, "") + delta.text
    assert arguments == dict(enumerate(call.arguments for call in reply.message.calls))
