"""A scripted model server on loopback. Its helpers write Chat Completions unless they say otherwise.

    with ModelServer(calls(("refund", {"order_id": "A77"})), error(503), "Refunded.") as server:
        ...  # point a client at server.url, or a process at server.environment
        assert server.requests[0].json["messages"][-1]["role"] == "user"

Each request takes the next reply of the script: a string, a `Reply`, or a function from the `Request`
to either. Once the script is used up, `default` answers; unless it is set, that is a 400 which says so.
"""

import contextlib
import json
import select
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

API_KEY = "test-key-5f1c9e7a"
DONE = b"data: [DONE]\n\n"
DISCONNECT = object()
"""A step of a stream: drop the connection. As a whole reply: drop it without answering at all."""
HANG = object()
"""A step of a stream: send nothing more, until the client leaves or the server closes."""
PING_FOREVER = object()
"""Like `HANG`, but keep sending comments."""


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes
    client_port: int
    """The same for requests that shared a connection."""
    abandoned: threading.Event = field(default_factory=threading.Event)
    """Set if the client closes the connection before the reply has ended."""

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Reply:
    steps: tuple[Any, ...]
    status: int = 200
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


def stream(*steps: Any) -> Reply:
    """Exactly these steps: a dict is an event, bytes go as they are, a `threading.Event` is waited for."""
    return Reply(steps)


def chunk(finish_reason: str | None = None, **delta: Any) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def usage(input_tokens: int = 10, output_tokens: int = 5) -> dict[str, Any]:
    return {"choices": [], "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}}


def text(*pieces: str, finish_reason: str = "stop") -> Reply:
    return stream(*(chunk(content=piece) for piece in pieces), chunk(finish_reason), usage(), DONE)


def calls(*wanted: tuple[str, dict[str, Any] | str]) -> Reply:
    """Tool calls, each a name and its arguments. Arguments given as a string are sent as they are."""
    steps = []
    for index, (name, arguments) in enumerate(wanted):
        encoded = arguments if isinstance(arguments, str) else json.dumps(arguments)
        steps.append(chunk(tool_calls=[{"index": index, "id": f"call_{index}", "function": {"name": name}}]))
        steps.append(chunk(tool_calls=[{"index": index, "function": {"arguments": encoded}}]))
    return stream(*steps, chunk("tool_calls"), usage(), DONE)


def whole(body: Any) -> Reply:
    """A reply that is not streamed, in any format."""
    return error(200, body)


def response(*items: dict[str, Any], **fields: Any) -> dict[str, Any]:
    """The object that ends a Responses stream, or is the whole reply."""
    counts = {"input_tokens": 10, "output_tokens": 5}
    return {"status": "completed", "output": list(items), "usage": counts, **fields}


def response_stream(*items: dict[str, Any], **fields: Any) -> Reply:
    """A Responses stream that gives each item whole."""
    done = [
        {"type": "response.output_item.done", "output_index": index, "item": item}
        for index, item in enumerate(items)
    ]
    final = response(*items, **fields)
    return stream(*done, {"type": f"response.{final['status']}", "response": final})


def message_item(words: str, **fields: Any) -> dict[str, Any]:
    return {"type": "message", "content": [{"type": "output_text", "text": words}], **fields}


def call_item(name: str, arguments: str = "{}", **fields: Any) -> dict[str, Any]:
    return {"type": "function_call", "name": name, "arguments": arguments, **fields}


def error(status: int, body: Any = "scripted error", headers: dict[str, str] | None = None) -> Reply:
    """A string becomes the usual error envelope, bytes go as they are, and anything else as JSON."""
    if isinstance(body, str):
        body = {"error": {"message": body}}
    encoded = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Reply((encoded,), status, {"Content-Type": "application/json", **(headers or {})})


class ModelServer:
    """Listens from construction until `close`, or the end of a `with` block."""

    def __init__(self, *replies: Any, default: Any = None) -> None:
        self.requests: list[Request] = []
        self.pages: dict[str, Any] = {}
        """The JSON that answers a GET of each path. A GET is not added to `requests`."""
        self.default = error(400, "the test's script has no reply left") if default is None else default
        self._script = deque(replies)
        self._arrival = threading.Condition()
        self._closed = threading.Event()
        self._connections: set[socket.socket] = set()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self.environment = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": API_KEY}
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *replies: Any) -> None:
        """Add replies to the end of the script."""
        self._script.extend(replies)

    def use_tls(self, context: ssl.SSLContext) -> str:
        """Serves HTTPS from now on, and returns the new address."""
        self._http.socket = context.wrap_socket(self._http.socket, server_side=True)
        return self.url.replace("http:", "https:")

    def wait_for_requests(self, count: int) -> None:
        """Block until this many have arrived. On an event loop, call it through `asyncio.to_thread`."""
        with self._arrival:
            arrived = self._arrival.wait_for(lambda: len(self.requests) >= count, timeout=60)
        assert arrived, f"only {len(self.requests)} of {count} requests arrived"

    def close(self) -> None:
        self._closed.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> "ModelServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reply_to(self, request: Request) -> Any:
        with self._arrival:
            self.requests.append(request)
            reply = self._script.popleft() if self._script else self.default
            self._arrival.notify_all()
        if isinstance(reply, Callable):
            reply = reply(request)
        return text(reply) if isinstance(reply, str) else reply


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256
    owner: ModelServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        self.server.owner._connections.add(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.owner._connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        pages = self.server.owner.pages
        self._play(whole(pages[self.path]) if self.path in pages else error(404))

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers["content-length"]))
        request = Request(self.path, headers, body, self.client_address[1])
        reply = self.server.owner._reply_to(request)
        try:
            self.close_connection = reply is DISCONNECT or not self._play(reply)
        except ConnectionError:
            self.close_connection = True
            request.abandoned.set()

    def _play(self, reply: Reply) -> bool:
        """Returns whether the connection can serve another request."""
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for step in reply.steps:
            if step is DISCONNECT:
                return False
            if step is HANG or step is PING_FOREVER:
                self._wait(self.server.owner._closed, ping=step is PING_FOREVER)
                return False
            if isinstance(step, threading.Event):
                self._wait(step, ping=False)
            elif step:
                self._send(step if isinstance(step, bytes) else f"data: {json.dumps(step)}\n\n".encode())
        self._send(b"")
        return True

    def _send(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _wait(self, event: threading.Event, ping: bool) -> None:
        while not event.wait(0.01):
            # A client sends nothing during a reply, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0)[0]:
                raise ConnectionError
            if ping:
                self._send(b": ping\n\n")
