"""The version of the tables, which is the same for every kind of store."""

from stepwell.errors import StoreError
from stepwell.version import __version__

FORMAT_VERSION = 1
OLDEST_RELEASE = "0.1.0"
"""The first release that can open FORMAT_VERSION."""


def require_readable(store: object, version: int, oldest: str) -> None:
    if version > FORMAT_VERSION or _numbers(oldest) > _numbers(__version__):
        raise StoreError(
            f"{store} has format {version} and needs Stepwell {oldest} or later. This is {__version__}, "
            f"which reads format {FORMAT_VERSION}. The store was left as it is: upgrade Stepwell."
        )


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".") if part.isdecimal()]
