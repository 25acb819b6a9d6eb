"""What a Postgres server has spent so far, and a proxy that counts round trips to it."""

import asyncio
from contextlib import suppress
from typing import Self

from benchmarks.harness.processes import cpu_seconds
from tests.support.postgres import Postgres, sql

_SIZE = (
    "SELECT sum(pg_total_relation_size(oid)) FROM pg_class "
    "WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
)


def spent(server: Postgres, store: str) -> dict[str, float]:
    pid = int((server.folder / "data" / "postmaster.pid").read_text().split()[0])
    ((size, log),) = sql(store, f"SELECT ({_SIZE}), pg_current_wal_insert_lsn() - '0/0'")
    return {"server_cpu_ms": cpu_seconds(pid) * 1e3, "bytes": float(size), "wal_bytes": float(log)}


def statements(server: Postgres) -> int:
    """Those that clients sent, with BEGIN and COMMIT. The server must have loaded pg_stat_statements."""
    query = "SELECT sum(calls) FROM public.pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'"
    return int(sql(server.address, query)[0][0] or 0)


class CountingProxy:
    """A round trip is an answer from the server to a client that has spoken since the last one."""

    def __init__(self, port: int) -> None:
        self._server_port, self.round_trips = port, 0
        self._relays: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._listener.close()
        await asyncio.gather(*self._relays)

    def before(self, store: str) -> str:
        return store.replace(f":{self._server_port}/", f":{self._listener.sockets[0].getsockname()[1]}/")

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relays.add(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        client_spoke_last = False

        async def forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal client_spoke_last
            with suppress(ConnectionError):
                while data := await source.read(2**16):
                    self.round_trips += client_spoke_last and source is from_server
                    client_spoke_last = source is from_client
                    sink.write(data)
            sink.close()

        await asyncio.gather(forward(from_client, to_server), forward(from_server, to_client))
