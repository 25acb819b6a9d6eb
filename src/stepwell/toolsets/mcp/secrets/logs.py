"""What a child and the SDK have to say goes to `stepwell.mcp` at debug level, with secrets masked."""

import logging
import os
import threading
from collections import deque
from contextvars import ContextVar

from stepwell.toolsets.mcp.wire.target import Target

log = logging.getLogger("stepwell.mcp")
speaking_to: ContextVar[Target | None] = ContextVar("speaking_to", default=None)
"""Set in our own tasks only, so an application's other use of the SDK logs as it always did."""

_MAX_LINE_BYTES = 65_536
_MAX_LINE_CHARACTERS = 300
_LINES_KEPT = 4


def _divert(record: logging.LogRecord) -> bool:
    """The SDK logs a traceback that quotes the line, for each banner that a server prints."""
    if (target := speaking_to.get()) is None:
        return True
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s: %s", target.label, target.mask.text(record.getMessage(), _MAX_LINE_CHARACTERS))
    return False


for _name in ("client", "mcp.client.stdio", "mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher"):
    logging.getLogger(_name).addFilter(_divert)


class StandardError:
    """A pipe for a child's standard error. Close `file` once the child has it."""

    def __init__(self, target: Target) -> None:
        reading, writing = os.pipe()
        self.file = os.fdopen(writing, "w")
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        # A thread, since a child must never block on it, even while the loop stands still.
        self._thread = threading.Thread(
            target=self._read, args=(target, reading), name="stepwell-mcp-stderr", daemon=True
        )
        self._thread.start()

    def _read(self, target: Target, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            at_start = True
            while piece := pipe.readline(_MAX_LINE_BYTES):
                if at_start and (line := piece.decode(errors="replace").strip()):
                    self._lines.append(line := target.mask.text(line, _MAX_LINE_CHARACTERS))
                    log.debug("%s: %s", target.label, line)
                at_start = piece.endswith(b"\n")

    def last_words(self) -> str:
        """Blocks for a moment, for what a dead child left in the pipe."""
        self._thread.join(0.5)
        return " | ".join(self._lines.copy())
