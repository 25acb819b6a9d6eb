import io
import json
import logging
import os
import select
import shlex
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

from stepwell.cli import main

COMMAND = [sys.executable, "-m", "stepwell"]
REFUND = 'refund {"order": "A77"}'
HOSTILE = "[bold red]x[/] \x1b[2J\x1b]0;title\x07\x9b1m\r\x08\u202e\x00"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, terminals or file modes")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def hint(self, verb):
        """The arguments of the suggested command, as a shell would read them."""
        lines = [line for line in self.err.split("\n") if line.startswith(f"  stepwell {verb}")]
        return shlex.split(lines[0])[1:]


def stepwell(*arguments, stdin=""):
    """In this process, which then forgets the app as a process of its own would."""
    out, err, modules = io.StringIO(), io.StringIO(), set(sys.modules)
    log = logging.getLogger("stepwell")
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        patch.object(sys, "stdin", io.StringIO(stdin)),
        patch.object(sys, "path", list(sys.path)),
        patch.object(logging, "lastResort"),
        patch.object(logging.root, "handlers", []),
    ):
        status = main(arguments)
    log.setLevel(logging.NOTSET)
    for name in set(sys.modules) - modules:
        file = Path(getattr(sys.modules[name], "__file__", None) or os.sep)
        # A library that was imported twice would have two of each class.
        if file.is_relative_to(Path.cwd()) and not file.is_relative_to(Path(__file__).parents[2]):
            del sys.modules[name]
    return Outcome(status, out.getvalue(), err.getvalue())


def process(*arguments, stdin=b"", **environment):
    done = subprocess.run(
        [*COMMAND, *arguments], input=stdin, capture_output=True, env=os.environ | environment
    )
    texts = [data.decode().replace(os.linesep, "\n") for data in (done.stdout, done.stderr)]
    return Outcome(done.returncode, *texts)


def waiting(prompt=REFUND, thread="t"):
    """The id of the item that this prompt makes the thread wait for."""
    return stepwell("run", "shop.py", prompt, "--thread", thread, "--json").json["pending"][0]["id"]


def ledger():
    return Path("ledger").read_text(encoding="utf-8").splitlines() if Path("ledger").exists() else []


def words(text):
    """Without line breaks and indents."""
    return " ".join(text.split())


def assert_harmless(text):
    assert not set(text) & set("\x1b\x07\x9b\r\x08\u202e\x00")


def read_until(stream, wanted):
    text = ""
    while wanted not in text:
        data = os.read(stream.fileno(), 65536)
        assert data, f"the output ended without {wanted!r}: {text}"
        text += data.decode()
    return text


class Screen:
    """The command on a real terminal."""

    def __init__(self, *arguments, **environment):
        self._terminal, theirs = os.openpty()
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"} | environment
        self.process = subprocess.Popen(
            [*COMMAND, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
        )
        os.close(theirs)
        self._data, self._seen = b"", 0

    @property
    def text(self):
        return self._data.decode(errors="replace").replace("\r\n", "\n")

    def _read(self):
        assert select.select([self._terminal], [], [], 60)[0], f"it is stuck at: {self.text}"
        try:
            data = os.read(self._terminal, 65536)
        except OSError:  # How Linux says that the other end has closed.
            data = b""
        self._data += data
        return data

    def expect(self, wanted):
        while (found := self._data.find(wanted.encode(), self._seen)) < 0:
            assert self._read(), f"it ended without {wanted!r}: {self.text}"
        self._seen = found + len(wanted.encode())

    def type(self, text):
        os.write(self._terminal, text.encode())

    def reply(self, prompt, line):
        self.expect(prompt)
        self.type(line + "\n")

    def interrupt(self):
        """Python's readline sits on a signal that comes in the instant between its prompt and its wait."""
        self.process.send_signal(signal.SIGINT)
        while not select.select([self._terminal], [], [], 3)[0]:
            self.process.send_signal(signal.SIGINT)

    def finish(self):
        while self._read():
            pass
        return self.process.wait()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._terminal)
