"""The tables, and how a file is recognised as a store before anything is written to it."""

import os
import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from stepwell.errors import StoreError
from stepwell.stores.sql.format import FORMAT_VERSION, OLDEST_RELEASE, require_readable

APPLICATION_ID = int.from_bytes(b"Stpw")

# Each index that a worker polls is partial, so that waiting threads cost it nothing. The journal is in
# the order of writing, so its pages are full, and the records of a group of threads share a few of them.
_TABLES = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE threads (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, nonce TEXT NOT NULL UNIQUE,
    owner TEXT, created_at REAL NOT NULL, updated_at REAL NOT NULL,
    holder TEXT, epoch INTEGER NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'idle', agent TEXT, wake_at REAL, standing BLOB NOT NULL DEFAULT '{}',
    needs TEXT, parent TEXT, root TEXT);
CREATE INDEX threads_held ON threads (holder) WHERE holder IS NOT NULL;
CREATE INDEX threads_due ON threads (needs, wake_at) WHERE wake_at IS NOT NULL AND holder IS NULL;
CREATE INDEX threads_by_owner ON threads (owner) WHERE owner IS NOT NULL;
CREATE INDEX threads_by_status ON threads (status);
CREATE INDEX threads_by_parent ON threads (parent) WHERE parent IS NOT NULL;
CREATE INDEX threads_unfinished ON threads (root) WHERE root IS NOT NULL AND status IN ('running', 'waiting');

CREATE TABLE journal (
    thread INTEGER NOT NULL, seq INTEGER NOT NULL, epoch INTEGER NOT NULL, version INTEGER NOT NULL,
    checksum INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (thread, seq));

CREATE TABLE snapshots (thread INTEGER PRIMARY KEY, release TEXT NOT NULL, body BLOB NOT NULL);

CREATE TABLE mail (key INTEGER PRIMARY KEY AUTOINCREMENT, thread INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX mail_by_thread ON mail (thread);

CREATE TABLE runs (
    key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, thread INTEGER NOT NULL, status TEXT NOT NULL,
    reason TEXT, agent TEXT, created_at REAL NOT NULL, parent_run_id TEXT, parent_thread_id TEXT,
    dispatch_id TEXT, session_id TEXT, transport_request_id TEXT,
    joined TEXT, accepted_seq INTEGER NOT NULL, ended_seq INTEGER NOT NULL, fingerprint TEXT);
CREATE INDEX runs_by_thread ON runs (thread);
CREATE INDEX runs_by_status ON runs (status, thread);
CREATE INDEX runs_by_parent_run ON runs (parent_run_id) WHERE parent_run_id IS NOT NULL;
CREATE INDEX runs_by_parent_thread ON runs (parent_thread_id) WHERE parent_thread_id IS NOT NULL;
CREATE INDEX runs_by_dispatch ON runs (dispatch_id) WHERE dispatch_id IS NOT NULL;
CREATE INDEX runs_by_session ON runs (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX runs_by_transport ON runs (transport_request_id) WHERE transport_request_id IS NOT NULL;

CREATE TABLE pending (
    key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, thread INTEGER NOT NULL, root TEXT NOT NULL,
    expires_at REAL, item BLOB NOT NULL, closed BLOB);
CREATE INDEX pending_by_thread ON pending (thread);
CREATE INDEX pending_open ON pending (key) WHERE closed IS NULL;
CREATE INDEX pending_open_by_root ON pending (root) WHERE closed IS NULL;

CREATE TABLE spools (
    thread INTEGER NOT NULL, ref TEXT NOT NULL, sweep_at REAL, PRIMARY KEY (thread, ref)) WITHOUT ROWID;
CREATE INDEX spools_loose ON spools (sweep_at) WHERE sweep_at IS NOT NULL;

CREATE TABLE chunks (
    thread INTEGER NOT NULL, ref TEXT NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (thread, ref, number));

CREATE TABLE spaces (
    key INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, name TEXT NOT NULL, salt BLOB NOT NULL,
    added INTEGER NOT NULL DEFAULT 0, removed INTEGER NOT NULL DEFAULT 0, UNIQUE (kind, name));

CREATE TABLE pages (
    key INTEGER PRIMARY KEY, space INTEGER NOT NULL,
    turn INTEGER NOT NULL, part INTEGER NOT NULL, piece INTEGER NOT NULL,
    terms BLOB NOT NULL, body BLOB NOT NULL, UNIQUE (space, turn, part, piece));

CREATE TABLE memories (
    key INTEGER PRIMARY KEY, space INTEGER NOT NULL, name TEXT NOT NULL,
    pinned INTEGER NOT NULL, expires_at REAL, copy_of INTEGER,
    terms BLOB NOT NULL, body BLOB NOT NULL, UNIQUE (space, name));
CREATE INDEX memories_pinned ON memories (space, name) WHERE pinned;
CREATE INDEX memories_expiring ON memories (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX memories_copied ON memories (copy_of) WHERE copy_of IS NOT NULL;

CREATE TABLE vectors (
    serial INTEGER PRIMARY KEY AUTOINCREMENT, space INTEGER NOT NULL, model TEXT NOT NULL,
    key INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (key, model));
CREATE INDEX vectors_by_space ON vectors (space, model);

CREATE VIRTUAL TABLE search USING fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii)
"""


@cache
def require_fts5() -> None:
    """Checked on opening, or a thread would fail days later, when it first outgrows its window."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("CREATE VIRTUAL TABLE probe USING fts5(text)")
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"This Python's SQLite ({sqlite3.sqlite_version}) has no FTS5, which the store needs for "
                f"search ({error}). Use a Python from python.org, uv or conda-forge, or rebuild SQLite "
                "with FTS5 enabled."
            ) from None


def create(connection: sqlite3.Connection) -> None:
    """Inside a transaction. Another process may have been first."""
    if connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID:
        return
    for statement in _TABLES.split(";"):
        connection.execute(statement)
    connection.execute("INSERT INTO meta VALUES ('oldest_release', ?)", (OLDEST_RELEASE,))
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def prepare(path: Path, timeout_seconds: float) -> bool:
    """Make the file if there is none, and refuse one that is not ours. Returns whether it is empty."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.parent.name == ".stepwell":  # Conversations must not end up in a commit.
        with suppress(OSError), (path.parent / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
    # Only a new file is opened here: closing any descriptor of a file drops SQLite's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    # A writable connection would fold a leftover log into the file; a read-only one leaves a new log.
    mode = "ro" if Path(f"{path}-wal").exists() else "rw"
    with closing(
        sqlite3.connect(f"{path.as_uri()}?mode={mode}", timeout=timeout_seconds, uri=True)
    ) as connection:
        empty = _inspect(connection, path)
    if empty:
        path.chmod(0o600)
    return empty


def _inspect(connection: sqlite3.Connection, path: Path) -> bool:
    not_ours = f"{path} is not a Stepwell store, and was left as it is. Give `store` another path."
    try:
        connection.execute("BEGIN")
        application = connection.execute("PRAGMA application_id").fetchone()[0]
        tables = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            raise StoreError(not_ours) from None
        raise
    if application != APPLICATION_ID:
        # SQLite takes a file of one byte for an empty database, and would write over it.
        if application or tables or 0 < path.stat().st_size < 512:
            raise StoreError(not_ours)
        return True
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    oldest = connection.execute("SELECT value FROM meta WHERE name = 'oldest_release'").fetchone()[0]
    require_readable(path, version, oldest)
    return False
