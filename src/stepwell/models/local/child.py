"""A child process that cannot outlive this one. It runs under `supervisor.py`, which kills it."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

STOP_TIMEOUT_SECONDS = 10.0


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], share_stderr: bool) -> None:
        # The child gets its own process group, because Ctrl-C goes to the terminal's whole group and this
        # process may carry on after it.
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if share_stderr else subprocess.STDOUT,
            env=environment,
            bufsize=0,  # A buffer has a lock, which a fork could copy while it is held.
            start_new_session=True,
            creationflags=flags,
        )

    def output_tail(self, max_bytes: int) -> str:
        """Blocks until the child has closed its output, and returns the end of that output."""
        tail = b""
        if output := self._process.stdout:
            with output:
                while received := output.read(64 * 1024):
                    tail = (tail + received)[-max_bytes:]
        return tail.decode(errors="replace")

    def is_running(self) -> bool:
        if self._process.returncode is None and self._process.poll() is not None:
            self._clean_up()
        return self._process.returncode is None

    def stop(self) -> None:
        if not self.is_running():
            return
        if self._process.stdin:
            # A byte is written because closing the pipe does nothing while a forked process holds it too.
            with suppress(OSError):
                self._process.stdin.write(b"\n")
        try:
            self._process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._clean_up()

    def _clean_up(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()
        if sys.platform != "win32" and self._process.returncode < 0:
            # The supervisor was killed before it could end the command, which is still in its group.
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
