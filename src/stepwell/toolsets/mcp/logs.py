"""Logs what stdio servers and the SDK say to `stepwell.mcp` at debug level, with secrets masked."""

import logging
import os
import threading
from collections import deque
from contextvars import ContextVar

from stepwell.toolsets.mcp.target import Target

log = logging.getLogger("stepwell.mcp")
current_server: ContextVar[Target | None] = ContextVar("current_server", default=None)
"""The server that this task talks to.

Only our own tasks set it, so the application's other uses of the SDK log as usual.
"""

_MAX_LINE_BYTES = 65_536
_MAX_LINE_CHARACTERS = 300
_LINES_KEPT = 4


def _divert(record: logging.LogRecord) -> bool:
    """Moves an SDK record to our debug log.

    The SDK logs a traceback for each banner that a server prints, and quotes the line unmasked.
    """
    if (target := current_server.get()) is None:
        return True
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s: %s", target.label, target.for_logs(record.getMessage(), _MAX_LINE_CHARACTERS))
    return False


for _name in (
    "client",
    "mcp.client.oauth",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.shared.jsonrpc_dispatcher",
):
    logging.getLogger(_name).addFilter(_divert)


class StandardError:
    """A pipe for a child's standard error. Close `file` once the child has it."""

    def __init__(self, target: Target) -> None:
        reading, writing = os.pipe()
        self.file = os.fdopen(writing, "w")
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        # A thread reads the pipe, so that the child never blocks on it, even while the event loop is stalled.
        self._thread = threading.Thread(
            target=self._read, args=(target, reading), name="stepwell-mcp-stderr", daemon=True
        )
        self._thread.start()

    def _read(self, target: Target, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            at_start = True
            while piece := pipe.readline(_MAX_LINE_BYTES):
                if at_start and (line := piece.decode(errors="replace").strip()):
                    self._lines.append(line := target.for_logs(line, _MAX_LINE_CHARACTERS))
                    log.debug("%s: %s", target.label, line)
                at_start = piece.endswith(b"\n")

    def last_lines(self) -> str:
        """Returns the last lines of output.

        It blocks for a moment, to read what a dead child left in the pipe.
        """
        self._thread.join(0.5)
        return " | ".join(self._lines.copy())
