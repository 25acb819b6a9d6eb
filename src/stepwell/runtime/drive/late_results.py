"""Tool results that no session is left to record. Each goes by mail, and is kept until the store has it.

The process does that for as long as it lives, also after the runtime and its event loop have closed.
"""

import asyncio
import atexit
import logging
import time
from collections.abc import Callable
from itertools import count

from stepwell.errors import StoreError, UsageError
from stepwell.kernel.inputs import ToolReturned
from stepwell.runtime import background
from stepwell.runtime.drive import mailbox
from stepwell.stores.protocol import Conflict, Store

log = logging.getLogger("stepwell")
LONGEST_PAUSE_SECONDS = 5.0
_AT_EXIT_SECONDS = 2.0
_carried: set["LateResult"] = set()


class LateResult:
    def __init__(self, store: Store, thread: str, nonce: str, result: ToolReturned) -> None:
        self.store, self.thread, self.nonce, self.result = store, thread, nonce, result
        self._task: asyncio.Task[None] | None = None
        self._was_handed_over = False

    def send(self, then: Callable[[], None]) -> asyncio.Task[None]:
        """Deliver it on the running event loop, or on another if that ends first.

        `then` is called once it is stored.
        """
        _carried.add(self)
        self._task = asyncio.create_task(self._deliver(then))
        self._task.add_done_callback(self._ended)
        return self._task

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            return
        if self._was_handed_over:
            # The background loop never ends, so this is a store that `crash_test` has crashed.
            _carried.discard(self)
        else:
            self._was_handed_over = True
            hand_over(self)

    async def _deliver(self, then: Callable[[], None]) -> None:
        for failures in count():
            try:
                await mailbox.post(self.store, self.thread, self.result, self.nonce)
            except StoreError as error:
                if not failures:
                    log.warning("The result of call %s waits for its store: %s", self.result.action_id, error)
                await asyncio.sleep(min(0.1 * 2 ** min(failures, 10), LONGEST_PAUSE_SECONDS))
                continue
            except (Conflict, UsageError) as error:  # The thread was deleted, or the store was moved.
                log.warning(
                    "The late result of call %s could not be stored: %s", self.result.action_id, error
                )
            else:
                then()
            _carried.discard(self)
            return


def hand_over(parcel: LateResult) -> None:
    background.call_soon(lambda: parcel.send(lambda: None))


def carried(store: Store, nonce: str) -> list[ToolReturned]:
    """The results that are still on their way to a thread, for a session that takes it up before they
    arrive."""
    parcels = [x for x in _carried.copy() if x.store is store and x.nonce == nonce]
    return sorted((parcel.result for parcel in parcels), key=lambda result: result.action_id)


@atexit.register
def _finish() -> None:
    deadline = time.monotonic() + _AT_EXIT_SECONDS
    while _carried and time.monotonic() < deadline:
        time.sleep(0.02)
