"""A store as a person names it, for a program that opens one runtime on it after another."""

import re
from collections.abc import Iterable
from pathlib import Path

from stepwell.api.agent import AgentSpec
from stepwell.credentials import without_password
from stepwell.errors import UsageError
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import lookup
from stepwell.stores import MEMORY, Location, is_url, locate, store_at
from stepwell.stores.sql.format import FORMAT_VERSION

__all__ = ["FORMAT_VERSION", "Location", "StoreLocation", "is_url"]
_MEANT_FOR_POSTGRES = re.compile(r"^postgres(ql)?:|(^|\s)(host|dbname|password) ?=")


class StoreLocation:
    def __init__(self, given: str | None) -> None:
        self.address = address = str(locate(given))
        """This may hold a password, so show `name` instead."""
        self.is_url = is_url(address)
        if not self.is_url and _MEANT_FOR_POSTGRES.search(address):  # It would become a file's name.
            raise UsageError("The store is not a URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
        self._store = store_at(address)  # All runtimes share it, or a store in memory would be new to each.
        self.name = without_password(address) if self.is_url else address
        self.is_durable = address != MEMORY
        self.path = Path(address).expanduser() if self.is_durable and not self.is_url else None

    @property
    def may_exist(self) -> bool:
        """Only an open runtime can tell whether the store's tables are there."""
        return self.is_url or bool(self.path and self.path.exists() and self.path.stat().st_size)

    def runtime(self, agents: Iterable[AgentSpec]) -> EdgeRuntime:
        return EdgeRuntime(agents, store=self._store)

    def new_thread_id(self) -> str:
        return lookup.new_id(self._store.clock, "thread")
