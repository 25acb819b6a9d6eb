"""Finds a thread's key, by which the other tables refer to it, from its id."""

from stepwell.stores.protocol import Conflict
from stepwell.stores.sql.database import Connection

THREAD_KEY = "(SELECT key FROM threads WHERE id = ?)"


def require_key(db: Connection, thread: str) -> int:
    row = db.execute("SELECT key FROM threads WHERE id = ?", (thread,)).fetchone()
    if row is None:
        raise Conflict(f"thread {thread} is gone")
    return int(row[0])
