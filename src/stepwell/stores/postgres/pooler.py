"""Detects a pooler that lends a server connection for one transaction at a time.

The test leaves no setting or other state on the connections that it uses.
"""

from collections.abc import Callable
from contextlib import closing, suppress

from stepwell.errors import StoreError
from stepwell.stores.postgres.watch import Unanswered, WatchedConnection

_ROUNDS = 4


def backend_of(connection: WatchedConnection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])


def require_session(first: WatchedConnection, connect: Callable[[], WatchedConnection], name: str) -> None:
    """Raise `StoreError` unless each connection keeps one server process, and shares it with no other."""
    if (ours := backend_of(first)) == first.info.backend_pid:
        return  # There is no pooler.
    seen: list[set[int]] = [{ours}, set()]
    # If the pooler has no room for a second connection while it still answers the first, it is keeping a
    # process for the first. That is session mode.
    with closing(connect()) as second, suppress(Unanswered):
        for _ in range(_ROUNDS):
            seen[1] |= {backend_of(second), backend_of(second)}
            seen[0].add(backend_of(first))
    seen[0].add(backend_of(first))
    if seen[0] & seen[1] or max(map(len, seen)) > 1:
        raise StoreError(
            f"Cannot open the store at {name}: it is behind a pooler in transaction mode, which would give "
            "the store's settings to other clients. Connect to Postgres directly, or to a pool in session "
            "mode (in PgBouncer, `pool_mode = session`, which can be set for one database or user)."
        )
