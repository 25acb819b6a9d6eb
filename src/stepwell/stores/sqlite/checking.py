"""Checks a whole SQLite file for damage, without taking any lock that a writer would wait for."""

import sqlite3
from pathlib import Path

from stepwell.stores.sql import said
from stepwell.stores.sql.database import KEY_BITS
from stepwell.stores.sql.format import is_upgraded
from stepwell.stores.sqlite import schema
from stepwell.stores.sqlite.connection import SqliteConnection, tokens
from stepwell.stores.sqlite.failures import DAMAGED, code_of

MAX_FINDINGS = 10
_TABLES_WITH_LONG_VALUES = ("chunks", "pages", "memories", "vectors")
"""The tables that have long values and no checksums."""
_DAMAGE_CODES = (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
"""The result codes that blame the file's content, and not a lock or the disk."""


def problems(connection: SqliteConnection, path: Path) -> list[str]:
    """List what is wrong with the file.

    Call this inside a transaction on a new connection, so that no page comes from a cache.
    """
    try:
        found = _pages(connection, path) or schema.missing_tables(connection) or _search(connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if code_of(error) not in _DAMAGE_CODES:
            raise
        found = [str(error)]
    return [f"The store at {path} fails its check: {finding}. {DAMAGED}" for finding in found[:MAX_FINDINGS]]


def _pages(connection: sqlite3.Connection, path: Path) -> list[str]:
    """Check every table, every index against its table, and the list of free pages."""
    rows = connection.execute(f"PRAGMA integrity_check({MAX_FINDINGS})").fetchall()
    found = [line for (text,) in rows for line in text.splitlines() if not line.startswith(("ok", "***"))]
    # SQLite reads the missing end of a page as zeros.
    if path.stat().st_size % (page := connection.execute("PRAGMA page_size").fetchone()[0]):
        found.append("it ends in the middle of a page")
    return found or [
        f"a page of the table {table} is zeroed"
        for table in _TABLES_WITH_LONG_VALUES
        if _is_zeroed(connection, table, page)
    ]


def _is_zeroed(connection: sqlite3.Connection, table: str, page: int) -> bool:
    """Return whether the last page of a long value has been overwritten with zeros.

    That page points to no other, so SQLite does not notice. The value then ends in as many zeros as the page
    held of it, which is over seven eighths of a page.
    """
    query = (
        f"SELECT 1 FROM {table} WHERE substr(body, -:least) = zeroblob(:least) "
        "AND substr(body, -:page) != zeroblob(:page) LIMIT 1"
    )
    return bool(connection.execute(query, {"least": page * 7 // 8 - 16, "page": page}).fetchall())


def _search(connection: SqliteConnection) -> list[str]:
    """Check that the search index has exactly the terms of the rows.

    FTS5's own check is not used, because it is a write and cannot see the rows.
    """
    connection.execute("CREATE VIRTUAL TABLE temp.postings USING fts5vocab(main, search, instance)")
    indexed = sum(map(hash, connection.execute("SELECT term, doc FROM temp.postings")))
    expected = 0
    for key, hashes in connection.execute(
        "SELECT key, CAST(terms AS BLOB) FROM pages UNION ALL SELECT key, CAST(terms AS BLOB) FROM memories"
    ):
        expected += sum(hash((term, key)) for term in set(tokens(key >> KEY_BITS, hashes).split()))
    is_sound = indexed == expected and (not is_upgraded(connection) or said.are_blocks_sound(connection))
    return [] if is_sound else ["the search index does not match the texts"]
