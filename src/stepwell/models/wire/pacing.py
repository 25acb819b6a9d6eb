"""Lets a fast stream's events gather in the socket, since waking for one costs far more than reading it.

The socket's low-water mark is raised for a moment. Pausing the transport would not do: under TLS, asyncio
goes on waking for every packet. A full buffer or a closed connection still wakes the loop at once.
"""

import asyncio
import os
import re
import socket
import sys
from contextlib import suppress

MAX_HOLD_SECONDS = 0.02
_CROWDED_HOLD_SECONDS = 0.035
"""With many streams at once, waking for each delta would delay them all by more than this."""
_CROWD = 50
_SHORTEST_HOLD_SECONDS = 0.004
# The end of a reply may be held too, so a hold is at most this share of the time that the reply has taken.
_SHARE_OF_STREAM = 0.25
_GATHERED_BYTES = 32 * 1024
# Since Linux 4.18, lowering the mark wakes a reader. Elsewhere, what had gathered might wait for more.
_CAN_HOLD = sys.platform == "linux" and [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [4, 18]


_open: set["Pacer"] = set()


class Pacer:
    def __init__(self, connection: socket.socket | None) -> None:
        self._connection = connection if _CAN_HOLD else None
        self._loop = asyncio.get_running_loop()
        self._began: float | None = None
        self._last_read = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> "Pacer":
        _open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.discard(self)
        self._release()

    def after_read(self, delta_count: int) -> None:
        """Holds the next read back, if more than one delta is likely to gather in that time."""
        if not delta_count:
            return
        now = self._loop.time()
        if self._began is None:
            self._began = now
        gap_seconds, self._last_read = (now - self._last_read) / delta_count, now
        hold_seconds = min(
            _CROWDED_HOLD_SECONDS if len(_open) >= _CROWD else MAX_HOLD_SECONDS,
            (now - self._began) * _SHARE_OF_STREAM,
        )
        if (
            self._connection
            and not self._timer
            and hold_seconds >= max(1.5 * gap_seconds, _SHORTEST_HOLD_SECONDS)
        ):
            self._timer = self._loop.call_later(hold_seconds, self._release)
            self._wake_at(_GATHERED_BYTES)

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._wake_at(1)

    def _wake_at(self, size_bytes: int) -> None:
        with suppress(OSError):  # The connection may have closed.
            if self._connection:
                self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size_bytes)
