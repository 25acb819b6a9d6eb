"""The version of the tables, which is the same for every kind of store.

Each store's `schema.py` has a step up from each older format. The steps run before the first write, and not
on opening, so every read must also work on the older tables.
"""

from stepwell.errors import StoreError
from stepwell.stores.sql.database import Connection
from stepwell.version import __version__

FORMAT_VERSION = 2
OLDEST_RELEASE = "0.2.0"
"""The first release that can open FORMAT_VERSION."""
OUTDATED = f"This store was upgraded, and now needs Stepwell {OLDEST_RELEASE} or later. Upgrade this process"
"""The error that an older process gets when it claims a thread, if it had the store open at the upgrade."""


def require_readable(store: object, version: int, oldest: str) -> None:
    if version > FORMAT_VERSION or _numbers(oldest) > _numbers(__version__):
        raise StoreError(
            f"{store} has format {version} and needs Stepwell {oldest} or later. This is {__version__}, "
            f"which reads format {FORMAT_VERSION}. The store was left as it is: upgrade Stepwell."
        )


def is_upgraded(db: Connection) -> bool:
    """Whether the store has the tables that format 2 added."""
    return bool(
        db.execute(
            "SELECT 1 FROM meta WHERE name = 'oldest_release' AND value = ?", (OLDEST_RELEASE,)
        ).fetchone()
    )


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".") if part.isdecimal()]
