"""Reads a document in a child process, since only a process can be stopped or have its memory limited."""

import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path
from threading import BoundedSemaphore
from typing import NamedTuple

from stepwell.errors import install_hint

log = logging.getLogger("stepwell")
MAX_SECONDS = 30
MAX_MEMORY_BYTES = 1_000_000_000
MAX_EXPANDED_BYTES = 500_000_000
MAX_CHARACTERS = 5_000_000
MAX_TOTAL_SECONDS = 60
MAX_TOTAL_CHARACTERS = 20_000_000
MAX_PROCESSES = 4
NEEDS_EXTRA = "Reading it needs Stepwell's `documents` extra."
_READERS = Path(__file__).with_name("readers.py")
_ENVIRONMENT = ("PYTHON", "LD_LIBRARY_PATH", "DYLD_", "SYSTEMROOT")
"""The child gets only the variables that start with these. It reads strangers' files, so it gets no keys."""
_turns = BoundedSemaphore(MAX_PROCESSES)


class Extracted(NamedTuple):
    text: str = ""
    pages: int = 0
    problem: str = ""
    """A sentence for the model that says why there is no text, or not all of it."""
    is_worth_retrying: bool = False
    """The problem was not the file's own, so another reading may give more."""


class Allowance:
    """What is left for the documents of one request, or of one result. Waiting for a turn uses it up too."""

    def __init__(self) -> None:
        self._deadline, self.characters = time.monotonic() + MAX_TOTAL_SECONDS, MAX_TOTAL_CHARACTERS

    @property
    def seconds(self) -> float:
        return max(self._deadline - time.monotonic(), 0)


def read_document(kind: str, data: bytes, allowance: Allowance) -> Extracted:
    if not (allowance.characters > 0 and allowance.seconds and _turns.acquire(timeout=allowance.seconds)):
        return Extracted(problem="Too many documents came at once. Send it again.", is_worth_retrying=True)
    try:
        seconds, characters = min(MAX_SECONDS, allowance.seconds), min(MAX_CHARACTERS, allowance.characters)
        found = _read(kind, data, seconds, characters)
    except OSError as error:
        log.warning("The process that reads documents cannot be started: %s", error)
        return Extracted(problem="The program that reads it could not be started.", is_worth_retrying=True)
    finally:
        _turns.release()
    allowance.characters -= len(found.text)
    had_less = seconds < MAX_SECONDS or characters < MAX_CHARACTERS
    return found._replace(is_worth_retrying=True) if had_less and found.problem else found


def _read(kind: str, data: bytes, seconds: float, characters: int) -> Extracted:
    job = {
        "kind": kind,
        "path": [str(folder) for folder in sys.path],
        "seconds": seconds,
        "memory_bytes": MAX_MEMORY_BYTES,
        "expanded_bytes": MAX_EXPANDED_BYTES,
        "characters": characters,
    }
    # It is run by its path, so that it does not spend half a second on importing Stepwell.
    command = [sys.executable or "", "-P", str(_READERS), json.dumps(job)]
    environment = {name: value for name, value in os.environ.items() if name.startswith(_ENVIRONMENT)}
    try:
        output = subprocess.run(
            command,
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            timeout=seconds,
        ).stdout
        # A library that is not written in Python aborts when it gets no more memory.
        problem = "Its reader stopped, most likely because it is too large for the limit on memory."
    except subprocess.TimeoutExpired as error:
        output, problem = error.stdout or b"", f"Reading it was stopped after {seconds:.0f} seconds."
    # The last line is empty, or was cut short.
    reports = [json.loads(line) for line in output.split(b"\n")[:-1] if line.startswith(b"{")]
    facts = {name: value for report in reports for name, value in report.items()}
    text = "".join(report.get("text", "") for report in reports)
    if "missing" in facts:
        # The command has this machine's paths, so the model is not given it.
        problem = NEEDS_EXTRA
        log.warning(
            "A document was not read (%s). %s %s", facts["missing"], problem, install_hint("documents")
        )
    elif "problem" in facts:
        problem = facts["problem"]
    if text and not facts.get("is_whole"):
        problem += " Only its start is here."
    return Extracted(text, facts.get("pages", 0), problem)
