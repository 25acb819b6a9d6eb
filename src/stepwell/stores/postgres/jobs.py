"""Runs procrastinate's job manager inside one of our own transactions."""

from collections.abc import Coroutine
from typing import Any, LiteralString, TypeVar, cast

from procrastinate.connector import BaseConnector
from procrastinate.manager import JobManager
from psycopg.rows import dict_row

from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.sql.database import Connection

T = TypeVar("T")


def manager(db: Connection) -> JobManager:
    """Return a job manager whose coroutines block and never suspend. Run each of them with `call`."""
    return JobManager(_Connector(cast(PostgresConnection, db)))


def call(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise RuntimeError("procrastinate waited for something other than a query.")


class _Connector(BaseConnector):
    def __init__(self, db: PostgresConnection) -> None:
        self._raw = db.raw

    async def execute_query_all_async(self, query: LiteralString, **arguments: Any) -> list[dict[str, Any]]:
        return self._raw.cursor(row_factory=dict_row).execute(query, arguments).fetchall()

    async def execute_query_one_async(self, query: LiteralString, **arguments: Any) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: LiteralString, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)
