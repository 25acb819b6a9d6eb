"""Guesses whether a pooler lends a server connection for a whole session, or only for a transaction.

It is a guess, because several poolers behind one address can pass for one in session mode. So it decides only
whether to try listening. The test leaves no state on the connections that it uses.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from stepwell.stores.postgres.watch import WatchedConnection

_ROUNDS = 4


def _backend_of(connection: WatchedConnection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def seems_in_session_mode(
    first: WatchedConnection, connect: Callable[[], AbstractContextManager[WatchedConnection]]
) -> bool:
    """Return whether two connections each keep one server process, and never share it."""
    firsts, seconds = {_backend_of(first)}, set[int]()
    with connect() as second:
        for _ in range(_ROUNDS):
            seconds |= {_backend_of(second), _backend_of(second)}
            firsts.add(_backend_of(first))
    return len(firsts) == len(seconds) == 1 and firsts != seconds
