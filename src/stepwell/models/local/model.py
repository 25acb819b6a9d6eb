"""The `local` models: Chat Completions, against a server that this process starts when it is needed."""

import asyncio
import atexit
import os
import threading
from concurrent.futures import Future

from stepwell.errors import UsageError
from stepwell.models.local.server import CONTEXT_TOKENS, HOST, Server, server_command
from stepwell.models.local.weights import find_weights, is_path, is_repository, require_downloader
from stepwell.models.openai.chat.model import ChatCompletionsModel
from stepwell.models.protocol import ModelError
from stepwell.models.wire.endpoint import Endpoint
from stepwell.models.wire.faults import failure

# The server answers one request at a time, and a request that waits its turn hears nothing.
_TIMEOUT_SECONDS = 1800.0

_servers: dict[str, Future[Server]] = {}
_lock = threading.Lock()


class LocalModel(ChatCompletionsModel):
    """A local model has no native output, because llama.cpp cannot call a tool once it is given a schema."""

    def __init__(self, spec: str, source: str) -> None:
        """`source` is a file, a hub repository, or blank for the default."""
        super().__init__(
            "local",
            name=spec,
            base_url=f"http://{HOST}",
            idle_timeout_seconds=_TIMEOUT_SECONDS,
            timeout_seconds=_TIMEOUT_SECONDS,
        )
        self._source = source

    @property
    def context_window(self) -> int | None:
        """Returns None for a size of 0, which tells llama.cpp to use the model's own window."""
        size = os.environ.get("LLAMA_ARG_CTX_SIZE", str(CONTEXT_TOKENS)).strip()
        return (int(size) or None) if size.isdecimal() else None

    async def _endpoint(self) -> Endpoint:
        starting = _server_for(self._source)
        server = starting.result() if starting.done() else await asyncio.wrap_future(starting)
        return server.endpoint

    def _origin(self, endpoint: Endpoint) -> str:
        # The address is left out, because the port changes with every start.
        return f"chat:{self.name}"


def local_for(spec: str) -> LocalModel | None:
    """Returns None if what follows `local:` is neither a path nor a repository."""
    source = spec.partition(":")[2]
    if not (spec == "local" or is_path(source) or is_repository(source)):
        return None
    try:
        server_command()
        require_downloader(source)
    except ModelError as error:
        raise UsageError(str(error)) from None
    return LocalModel(spec, source)


def _server_for(source: str) -> Future[Server]:
    with _lock:
        known = _servers.get(source)
        if known and not (known.done() and (known.exception() or not known.result().is_running())):
            return known
        starting = _servers[source] = Future()
        # A running future cannot be cancelled, so one caller that gives up does not fail the others.
        starting.set_running_or_notify_cancel()
        # A daemon thread is used instead of the loop's executor, so that the process can exit in the middle
        # of a download.
        threading.Thread(target=_start, args=(source, starting), name="stepwell-local", daemon=True).start()
        return starting


def _start(source: str, starting: Future[Server]) -> None:
    try:
        command = server_command()  # This comes first, so that nothing is downloaded that cannot be served.
        starting.set_result(Server(command, find_weights(source)))
    except ModelError as error:
        starting.set_exception(error)
    except Exception as error:
        starting.set_exception(failure("fatal", f"The local model could not be started: {error}"))


@atexit.register
def stop_servers() -> None:
    with _lock:
        started = [_servers.pop(source) for source, server in list(_servers.items()) if server.done()]
    for server in started:
        if not server.exception():
            server.result().stop()


def _forget_the_parents_servers() -> None:
    global _lock
    _lock = threading.Lock()
    _servers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_servers)
