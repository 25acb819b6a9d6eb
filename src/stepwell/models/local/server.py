"""Starts one llama.cpp server on loopback, and waits until it can answer."""

import http.client
import importlib.util
import os
import secrets
import shutil
import socket
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

from stepwell.models.local.child import Child
from stepwell.models.local.weights import INSTALL_EXTRA, Weights
from stepwell.models.wire.endpoint import Endpoint
from stepwell.models.wire.faults import failure, quote

HOST = "127.0.0.1"
CONTEXT_TOKENS = 8192
MAX_REPLY_TOKENS = 2048
START_TIMEOUT_SECONDS = 300.0
_POLL_SECONDS = 0.05
_LOG_TAIL_BYTES = 500


def server_command() -> list[str]:
    if executable := shutil.which("llama-server"):
        return [executable]
    if importlib.util.find_spec("xllamacpp"):
        return [sys.executable, "-P", str(Path(__file__).with_name("binding.py"))]
    raise failure(
        "fatal",
        f"The local model needs llama.cpp, which is not installed. {INSTALL_EXTRA}, "
        "or put llama-server on PATH.",
    )


class Server:
    def __init__(self, command: list[str], weights: Weights) -> None:
        self._port = _free_port()
        # llama.cpp often drops a connection just after a stream, and a new one on loopback costs little.
        self.endpoint = Endpoint(
            f"http://{HOST}:{self._port}/v1", secrets.token_urlsafe(24), keep_alive=False
        )
        arguments = ["--model", str(weights.path), "--host", HOST, "--port", str(self._port), "--jinja"]
        if weights.template:
            arguments += ["--chat-template-file", str(weights.template)]
        # These settings go in the environment, where a user can override them and a release of llama.cpp that
        # lacks one ignores it. The key goes there because other users of the machine can read a command line.
        environment = {
            "LLAMA_ARG_CTX_SIZE": str(CONTEXT_TOKENS),
            "LLAMA_ARG_N_PREDICT": str(MAX_REPLY_TOKENS),
            "LLAMA_ARG_N_PARALLEL": "1",
            "LLAMA_ARG_REASONING": "off",
            **os.environ,
            "LLAMA_API_KEY": self.endpoint.api_key,
        }
        self._child = Child([*command, *arguments], environment, share_stderr=False)
        self._log_tail = ""
        self._log_reader = threading.Thread(target=self._read_log, name="stepwell-local-log", daemon=True)
        self._log_reader.start()
        self._wait_until_ready(weights.path)

    def is_running(self) -> bool:
        return self._child.is_running()

    def stop(self) -> None:
        self._child.stop()

    def _read_log(self) -> None:
        self._log_tail = self._child.output_tail(_LOG_TAIL_BYTES)

    def _wait_until_ready(self, path: Path) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.is_running() and time.monotonic() < deadline:
            if self._is_healthy():
                return
            time.sleep(_POLL_SECONDS)
        what = f"took over {START_TIMEOUT_SECONDS:g} seconds to load" if self.is_running() else "did not load"
        self.stop()
        self._log_reader.join(timeout=5)
        raise failure(
            "fatal",
            f"llama.cpp {what} {path}. Check that the file is whole, that it fits in memory, and that "
            f"llama.cpp is recent. Its last words: {quote(self._log_tail, self.endpoint.api_key) or 'none'}",
        )

    def _is_healthy(self) -> bool:
        # `http.client`, unlike `urllib`, never uses a proxy.
        with closing(http.client.HTTPConnection(HOST, self._port, timeout=2)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])
