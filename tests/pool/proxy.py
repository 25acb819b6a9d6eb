"""A loopback proxy between one process and Postgres, which reads the protocol to fail at a chosen moment."""

import re
import socket
import threading
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field

COMMIT, STEP, CLAIM = b"COMMIT", b"WITH held AS", b"WITH free AS"
RECORD = re.compile(rb'"(eyJ[\w+/=]+)"')
"""A step's records travel as JSON in base64."""


@dataclass(eq=False)
class Trap:
    """Springs once, at the end of a statement that has `statement`, in a transaction that has all `words`.

    "before" cuts the connection in place of the statement, and "after" in place of its answer. "hold" keeps
    back its last message until `released`: all of a COMMIT, or the Sync of a statement that has run.
    """

    how: str
    statement: bytes
    words: tuple[str, ...] = ()
    partitions: bool = False
    """The process is cut off from then on."""
    caught: "Proxy | None" = None
    released: threading.Event = field(default_factory=threading.Event)


class Proxy:
    def __init__(self, server_port: int, traps: list[Trap]):
        self.server_port, self.traps = server_port, traps
        self.holder = None
        """The id under which the process sends its heartbeats."""
        self.is_down = self.drops_notifications = False
        self.dropped = 0
        self.links = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=_Link(self, client).serve, daemon=True).start()

    def partition(self):
        self.is_down = True
        for link in [*self.links]:
            link.cut()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.partition()


class _Link:
    def __init__(self, proxy, client):
        self._proxy, self._client, self._server = proxy, client, socket.socket()
        self._statement = self._transaction = b""
        self._fatal_answer = self._beating = None

    def cut(self):
        for end in (self._client, self._server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve(self):
        self._proxy.links.add(self)
        with self._client, self._server, self._client.makefile("rb") as source, suppress(OSError):
            if not self._proxy.is_down:
                self._server.connect(("127.0.0.1", self._proxy.server_port))
                for end in (self._client, self._server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                size = source.read(4)  # The first message has no type.
                self._server.sendall(size + source.read(max(int.from_bytes(size) - 4, 0)))
                threading.Thread(target=self._answers, daemon=True).start()
                try:
                    self._requests(source)
                finally:
                    self.cut()
        self._proxy.links.discard(self)

    def _requests(self, source):
        prepared, unsent = {}, b""
        for kind, body, message in _messages(source):
            if kind == b"P":
                name, query = body.split(b"\0")[:2]
                prepared[name], self._statement = query, b""
            elif kind == b"B":
                self._statement = prepared[body.split(b"\0", 2)[1]]
                self._transaction += self._statement + body
                if b"INSERT INTO procrastinate_workers" in self._statement:
                    self._beating = re.search(rb"\{(\d+)\}", body)[1].decode()
                if STEP in self._statement:
                    self._transaction += b"".join(map(b64decode, RECORD.findall(body)))
            elif kind == b"Q":
                self._statement = body
            if kind in b"PBDE":
                unsent += message
                continue
            if self._proxy.is_down:  # A retry can be quicker than the cutting of every link.
                break
            trap = self._sprung() if unsent or kind == b"Q" else None
            if trap and trap.how == "before":
                return self._fail(trap)
            if trap and trap.how == "after":
                self._fatal_answer = trap
            elif trap:
                self._server.sendall(unsent)
                unsent = b""
                trap.released.wait()
            self._server.sendall(unsent + message)
            unsent = b""
        return None

    def _sprung(self):
        for trap in [*self._proxy.traps]:
            if trap.statement in self._statement and all(x.encode() in self._transaction for x in trap.words):
                with suppress(ValueError):  # Another link was first.
                    self._proxy.traps.remove(trap)
                    trap.caught = self._proxy
                    return trap
        return None

    def _fail(self, trap):
        if trap.partitions:
            self._proxy.partition()
        self.cut()

    def _answers(self):
        unsent = b""
        with suppress(OSError), self._server.makefile("rb") as source:
            for kind, body, message in _messages(source):
                if kind == b"A" and self._proxy.drops_notifications:
                    self._proxy.dropped += 1
                    continue
                if kind == b"D":
                    self._transaction += body
                elif (kind, body) == (b"Z", b"I"):
                    self._proxy.holder = self._proxy.holder or self._beating
                    self._transaction = self._statement = b""
                if self._fatal_answer:
                    if kind == b"Z":
                        self._fail(self._fatal_answer)
                elif kind in b"DT":  # Never the last of an answer.
                    unsent += message
                else:
                    self._client.sendall(unsent + message)
                    unsent = b""
        self.cut()


def _messages(source):
    while len(head := source.read(5)) == 5:
        body = source.read(int.from_bytes(head[1:]) - 4)
        yield head[:1], body, head + body
