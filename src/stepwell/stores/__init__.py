"""The stores that keep journals, and how a path or a URL selects one."""

import os
import re

from stepwell.errors import UsageError, missing_extra
from stepwell.stores.protocol import Store
from stepwell.stores.sqlite.store import SqliteStore

Location = str | os.PathLike[str] | Store | None
DEFAULT_PATH = ".stepwell/stepwell.db"
MEMORY = ":memory:"
_MEANT_FOR_POSTGRES = re.compile(r"^postgres(ql)?:|(^|\s)(host|dbname|password)=")


def locate(location: Location) -> str | Store:
    """Apply the defaults: `STEPWELL_STORE`, then a file under the working directory."""
    if location is None:
        return os.environ.get("STEPWELL_STORE") or DEFAULT_PATH
    if isinstance(location, str | os.PathLike):
        return os.fspath(location)
    if not hasattr(location, "claim"):
        raise UsageError(
            f"store={location!r} is not a store. Give a path, a postgresql:// URL or {MEMORY!r}."
        )
    return location


def is_url(target: str) -> bool:
    return "://" in target


def store_at(location: Location) -> Store:
    """Return the store that the location names.

    No I/O happens until the store is opened. Each `:memory:` is a new store.
    """
    target = locate(location)
    if not isinstance(target, str):
        return target
    if target == MEMORY:
        return SqliteStore.in_memory()
    if is_url(target):
        return _postgres_at(target)
    # If this were taken for a file's name, each machine would get a store of its own.
    if _MEANT_FOR_POSTGRES.search(target):
        raise UsageError(
            "`store` looks like a database's address. Give it as text: postgresql://USER@HOST/DATABASE."
        )
    if not target or "\0" in target:
        raise UsageError(f"store={target!r} is not a path. Give a file's path, or {MEMORY!r}.")
    return SqliteStore.at(target)


def _postgres_at(url: str) -> Store:
    # Only the scheme is quoted in the error, because the rest may hold a password.
    scheme = url.partition("://")[0]
    if scheme not in ("postgresql", "postgres"):
        raise UsageError(f"There is no store for {scheme}:// addresses. Give a path, or a postgresql:// URL.")
    try:
        from stepwell.stores.postgres.store import PostgresStore
    except ImportError as error:
        raise missing_extra("postgres", error) from None
    return PostgresStore.at(url)
