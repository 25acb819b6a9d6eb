"""Explains what an error from Postgres means for the store, and what to do about it."""

import psycopg

from stepwell.errors import StoreError

_DAMAGED = "The server's files are damaged. Restore a backup."
_REMEDIES = {
    "25006": "The database is read-only: it is a standby, or was made so, as some hosts do when it is full.",
    "25P03": "This process stalled in a transaction, so the server ended it. Try again.",
    "42501": "Grant this role the right, or run `stepwell migrate` as one that has it, and grant the tables.",
    "53100": "The server's disk is full. Free some space on it.",
    "53200": "The server is short of memory. Give it more, or less work at once.",
    "53400": "It has reached a limit in the server's settings. Raise that limit.",
    "54000": "A value is larger than the server can hold. Send a smaller one.",
    "55P03": "Another session keeps it locked. Let that one finish, or end it: see pg_stat_activity.",
    "57014": "The server cancelled the statement. Raise `statement_timeout` for this role.",
    "58030": "The server's disk reported a fault. Check it, and its space and quota.",
    **dict.fromkeys(("XX001", "XX002", "58P01"), _DAMAGED),
    **dict.fromkeys(
        ("3F000", "42P01"), "The store's tables are gone. Restore them, and restart this process."
    ),
}
_POOLER_ERROR = "08P01"
# libpq gives no code for a failure to connect, only the server's words. PgBouncer has one code for all.
_REFUSALS = {
    "statement pooling": "Put the pooler in transaction mode or session mode.",
    "unsupported startup parameter": "A pooler does not take it. Remove it from the URL, or from PGOPTIONS.",
    "does not exist": "Check the names in the URL. Stepwell makes a schema, but no database or role.",
    **dict.fromkeys(
        ("password", "pg_hba.conf"), "Check the role, its password and the server's pg_hba.conf."
    ),
    "synchronous standby": "The write may be lost in a failover. Send it again once the standby is back.",
    "No space left": _REMEDIES["53100"],
    "read-only": _REMEDIES["25006"],
    **dict.fromkeys(
        ("too many", "connection slots", "no more connections"),
        "The server has no free connection. Lower `connections` in the URL, or raise the server's limit.",
    ),
}


def failure(verb: str, name: str, error: psycopg.Error, cause: str = "") -> StoreError:
    cause = " ".join((cause or str(error)).split()).rstrip(".")
    if error.sqlstate and error.sqlstate != _POOLER_ERROR:
        remedy = _REMEDIES.get(error.sqlstate)
    else:
        remedy = next((remedy for words, remedy in _REFUSALS.items() if words in cause), None)
    return StoreError(
        f"Cannot {verb} the store at {name}: {cause}. {remedy or 'Check the URL and the server.'}"
    )
