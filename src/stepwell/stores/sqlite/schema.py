"""The tables, and how a file is recognised as a store before anything is written to it."""

import re
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

from stepwell.errors import StoreError
from stepwell.stores.sql import memory_owners
from stepwell.stores.sql.format import FORMAT_VERSION, OLDEST_RELEASE, OUTDATED, require_readable
from stepwell.stores.sqlite.connection import SqliteConnection
from stepwell.stores.sqlite.failures import DAMAGED, code_of

APPLICATION_ID = int.from_bytes(b"Stpw")

# Each index that a worker polls is partial, so that waiting threads cost the worker nothing. Journal rows are
# stored in the order of writing, so pages are full, and threads that commit together touch only a few pages.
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
_TABLES_SINCE_2 = """
ALTER TABLE threads ADD COLUMN counted INTEGER;
ALTER TABLE threads ADD COLUMN salt TEXT NOT NULL DEFAULT '';
ALTER TABLE threads ADD COLUMN is_capped BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX threads_uncounted ON threads (id) WHERE counted IS NULL;
CREATE INDEX threads_open ON threads (owner, status)
    WHERE owner IS NOT NULL AND status IN ('running', 'waiting');
DROP INDEX threads_due;
CREATE INDEX threads_due ON threads (needs, wake_at, owner) WHERE wake_at IS NOT NULL AND holder IS NULL;
CREATE INDEX threads_ready ON threads (coalesce(owner, ''), updated_at)
    WHERE holder IS NULL AND status = 'running';
CREATE INDEX threads_idle ON threads (updated_at, key)
    WHERE parent IS NULL AND status NOT IN ('running', 'waiting');
CREATE INDEX threads_by_activity ON threads (updated_at, key) WHERE parent IS NULL;
ALTER TABLE threads ADD COLUMN stale_seq INTEGER DEFAULT 0;
CREATE INDEX threads_unindexed ON threads (key) WHERE stale_seq IS NOT NULL AND parent IS NULL;
CREATE TABLE said_new (
    key INTEGER PRIMARY KEY, thread INTEGER NOT NULL, seq INTEGER NOT NULL, number INTEGER NOT NULL,
    terms BLOB NOT NULL);
CREATE TABLE said (
    key INTEGER PRIMARY KEY, thread INTEGER NOT NULL, seq INTEGER NOT NULL, number INTEGER NOT NULL,
    terms BLOB NOT NULL);
CREATE INDEX said_by_thread ON said (thread, seq);
CREATE TABLE said_blocks (key INTEGER PRIMARY KEY, terms BLOB NOT NULL);
CREATE TABLE usage (
    at REAL NOT NULL, nonce TEXT NOT NULL, seq INTEGER NOT NULL, model TEXT NOT NULL,
    owner TEXT, agent TEXT NOT NULL, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, cache_write_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL,
    cost REAL, PRIMARY KEY (at, nonce, seq, model)) WITHOUT ROWID;
CREATE INDEX usage_by_owner ON usage (owner, at) WHERE owner IS NOT NULL;
CREATE TABLE budgets (owner TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE spends (
    owner TEXT PRIMARY KEY, since REAL NOT NULL, compared_at REAL NOT NULL, tokens REAL NOT NULL,
    cost REAL NOT NULL, most_tokens REAL NOT NULL, most_cost REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE reservations (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL, thread TEXT NOT NULL, holder TEXT NOT NULL,
    session TEXT NOT NULL, tokens REAL NOT NULL, cost REAL NOT NULL,
    lost_tokens REAL NOT NULL, lost_cost REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX reservations_by_owner ON reservations (owner);
CREATE TABLE caps (
    owner TEXT PRIMARY KEY, concurrency INTEGER, backlog INTEGER, threads_per_minute INTEGER) WITHOUT ROWID;
CREATE TABLE schedules (
    owner TEXT NOT NULL, name TEXT NOT NULL, agent TEXT NOT NULL, due_at REAL, behind TEXT,
    body BLOB NOT NULL, thread TEXT, PRIMARY KEY (owner, name));
CREATE INDEX schedules_by_thread ON schedules (thread) WHERE thread IS NOT NULL;
CREATE INDEX schedules_due ON schedules (due_at) WHERE due_at IS NOT NULL;
ALTER TABLE pending ADD COLUMN closed_at REAL NOT NULL DEFAULT 0;
CREATE INDEX pending_closed ON pending (closed_at, key) WHERE closed IS NOT NULL;
ALTER TABLE memories ADD COLUMN owner TEXT;
CREATE INDEX memories_by_owner ON memories (owner) WHERE owner IS NOT NULL;
CREATE TABLE grants (
    key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, root TEXT, owner TEXT,
    expires_at REAL, body BLOB NOT NULL);
CREATE INDEX grants_by_root ON grants (root) WHERE root IS NOT NULL;
CREATE INDEX grants_by_owner ON grants (owner) WHERE owner IS NOT NULL;
CREATE INDEX grants_expiring ON grants (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE contents (key INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, body BLOB NOT NULL);

CREATE TABLE links (
    source INTEGER NOT NULL, target INTEGER NOT NULL, PRIMARY KEY (source, target)) WITHOUT ROWID;
CREATE INDEX links_by_target ON links (target);

CREATE TABLE holds (
    holder TEXT NOT NULL, content INTEGER NOT NULL, lapses_at REAL,
    PRIMARY KEY (holder, content)) WITHOUT ROWID;
CREATE INDEX holds_by_content ON holds (content);
CREATE INDEX holds_lapsing ON holds (lapses_at) WHERE lapses_at IS NOT NULL
"""
_UPGRADES = {
    # A process checks the format only when it opens the store. An older process that has it open may finish
    # the threads that it holds, but must take no more, because it would ignore the fields that it does not
    # know.
    1: [
        "CREATE TRIGGER outdated_holders BEFORE UPDATE OF holder ON threads "
        "WHEN NEW.holder NOT LIKE '%-%' AND NEW.holder IS NOT OLD.holder "
        f"BEGIN SELECT RAISE(ABORT, '{OUTDATED}'); END",
        *_TABLES_SINCE_2.split(";"),
    ]
}
"""For each old format, the statements that upgrade it to the next."""


@cache
def require_fts5() -> None:
    """Check this on opening. Otherwise a thread would fail days later, when it first outgrows its window."""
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
    for statement in f"{_TABLES};{_TABLES_SINCE_2}".split(";"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    _stamp(connection)


def bring_up_to_date(connection: SqliteConnection, path: Path) -> None:
    """Create or upgrade the tables, unless another process has done so. Call this inside a transaction."""
    if (version := inspect(connection, path)) is None:
        create(connection)
    elif version < FORMAT_VERSION:
        for older in range(version, FORMAT_VERSION):
            for statement in _UPGRADES[older]:
                connection.execute(statement)
        memory_owners.fill_in_all(connection)
        _stamp(connection)


def _stamp(connection: sqlite3.Connection) -> None:
    connection.execute("INSERT OR REPLACE INTO meta VALUES ('oldest_release', ?)", (OLDEST_RELEASE,))
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def inspect(connection: sqlite3.Connection, path: Path) -> int | None:
    """Return the file's format, or None if it is empty. Raise `StoreError` if the file is not ours.

    Call this inside a transaction.
    """
    not_ours = f"{path} is not a Stepwell store, and was left as it is. Give `store` another path."
    try:
        application = connection.execute("PRAGMA application_id").fetchone()[0]
        tables = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
    except sqlite3.DatabaseError as error:
        if code_of(error) == sqlite3.SQLITE_NOTADB:
            raise StoreError(f"{not_ours} If it was a store, it is damaged: restore a backup.") from None
        raise
    if application != APPLICATION_ID:
        # SQLite takes a file of one byte for an empty database, and would write over it.
        if application or tables or 0 < path.stat().st_size < 512:
            raise StoreError(not_ours)
        return None
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    oldest = connection.execute("SELECT value FROM meta WHERE name = 'oldest_release'").fetchone()
    if version < 1 or oldest is None or not isinstance(oldest[0], str):
        raise StoreError(f"The store at {path} does not say what format it has. {DAMAGED}")
    require_readable(path, version, oldest[0])
    return version


def missing_tables(connection: sqlite3.Connection) -> list[str]:
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    is_upgraded = connection.execute("PRAGMA user_version").fetchone()[0] > 1
    named = re.findall(r"CREATE (?:VIRTUAL )?(TABLE|INDEX) (\w+)", _TABLES + _TABLES_SINCE_2 * is_upgraded)
    return [f"the {kind.lower()} {name} is missing" for kind, name in named if name not in present]
