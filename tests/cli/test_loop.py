"""The command's event loop."""

import asyncio
import signal
import sys
import threading
import time

import pytest

from stepwell.cli.loop import Interrupted, Loop
from tests.support.runs import PATIENCE_SECONDS


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_signal_that_another_thread_receives_wakes_a_loop_with_nothing_to_do():
    slept = []

    def receive():
        time.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

    async def work():
        threading.Thread(target=receive).start()
        asyncio.get_running_loop().call_later(PATIENCE_SECONDS, slept.append, True)
        await asyncio.Event().wait()

    with pytest.raises(Interrupted), Loop() as loop:
        loop.run(work())
    assert not slept
