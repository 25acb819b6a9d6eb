"""The time and the random tokens that a store and its runtimes use."""

import base64
import secrets
import time


class Clock:
    """The one source of time and randomness, so that a test can set both."""

    _last_stamp = 0

    def now(self) -> float:
        return time.time_ns() // 1_000_000 / 1000

    def stamp(self) -> int:
        """Return the time in microseconds. Each result is greater than the one before it."""
        self._last_stamp = max(self._last_stamp + 1, int(self.now() * 1_000_000))
        return self._last_stamp

    def token(self) -> str:
        """Return 80 random bits as 16 characters that are safe in a URL, a file name and a shell."""
        return base64.b32hexencode(secrets.token_bytes(10)).decode().lower()
