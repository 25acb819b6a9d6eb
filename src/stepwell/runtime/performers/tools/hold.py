"""Whether a session still has its thread. A process that froze may have been taken for dead meanwhile."""

import asyncio
from contextlib import suppress

from stepwell.errors import StoreError
from stepwell.stores.protocol import Store

FRESH_SECONDS = 0.3
"""How long a confirmed claim is trusted.

It is less than any store waits before it takes a silent holder's threads.
"""
_ANSWER_SECONDS = 30
_STALE_SECONDS = 1.0
_CHECK_SECONDS = 2.0


class Hold:
    def __init__(self, store: Store, holder: str, thread: str) -> None:
        self._store, self._holder, self._thread = store, holder, thread
        self._loop = asyncio.get_running_loop()
        self.nonce, self.epoch = "", 0
        self.confirmed_at = 0.0
        """When the latest commit or reading began that found the thread to be ours."""
        self._checked = 0.0, False
        """The `confirmed_at` at which a tool last had the store asked, and whether the thread was lost."""

    def is_sure(self, action_epoch: int) -> bool:
        return action_epoch == self.epoch and 0 <= self._store.clock.now() - self.confirmed_at < FRESH_SECONDS

    async def confirm(self, action_epoch: int) -> bool:
        """Ask the store. No answer is a no, and so is any claim since the one that began the action."""
        with suppress(StoreError):
            held = (await self._store.held(self._holder, self._thread)).get(self._thread)
            return held is not None and held.epoch == action_epoch
        return False

    def confirm_sync(self, action_epoch: int) -> bool:
        """`confirm`, for a sync tool's thread."""
        with suppress(Exception):  # Its event loop has ended, and the session with it.
            if self._loop.is_running():
                asking = asyncio.run_coroutine_threadsafe(self.confirm(action_epoch), self._loop)
                return asking.result(_ANSWER_SECONDS)
        return False

    def is_lost(self) -> bool:
        """On a tool's thread, and after a long silence, ask the store once. No answer is a no."""
        confirmed_at = self.confirmed_at
        is_stale = self._store.clock.now() - confirmed_at > _STALE_SECONDS
        if is_stale and self._checked[0] != confirmed_at and asyncio._get_running_loop() is None:
            self._checked = confirmed_at, False
            with suppress(Exception):
                if self._loop.is_running():
                    asking = asyncio.run_coroutine_threadsafe(
                        self._store.held(self._holder, self._thread), self._loop
                    )
                    self._checked = confirmed_at, self._thread not in asking.result(_CHECK_SECONDS)
        return self._checked == (confirmed_at, True)
