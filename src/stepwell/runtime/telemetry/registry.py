"""What this process has open that metrics care about: its runtimes, and its Prometheus pages."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal, Protocol

from stepwell.stores.protocol import Store

if TYPE_CHECKING:
    from stepwell.runtime.telemetry.measures import Labels, Measure

Activity = Literal["run", "request", "worker", "metrics"]
"""What met a fault of the store."""


class Sink(Protocol):
    def record(self, measure: "Measure", value: float, labels: "Labels") -> None: ...


pages: dict[Sink, Store] = {}
"""The pages that are being served, each with the store that it tells of."""
runtimes: dict[tuple[int, str], tuple[Store, Collection[str]]] = {}
"""The store and the agents of each open runtime, by its process and its holder. A fork inherits these."""


def open_stores() -> set[Store]:
    """This may be called on any thread."""
    return {store for (pid, _), (store, _) in runtimes.copy().items() if pid == os.getpid()}
