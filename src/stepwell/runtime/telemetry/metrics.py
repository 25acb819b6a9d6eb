"""Who collects this process's metrics: the application's meter provider, a Prometheus page, or nobody.

Stepwell never sets a provider. With nobody, no other part of the metrics is imported.
"""

import os
import sys
from collections.abc import Collection
from functools import lru_cache
from typing import TYPE_CHECKING

from stepwell.runtime.telemetry.registry import Activity, Sink, pages, runtimes
from stepwell.stores.protocol import Store

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider

    from stepwell.runtime.telemetry.recorder import Recorder


def runtime_opened(holder: str, store: Store, agents: Collection[str]) -> None:
    runtimes[os.getpid(), holder] = store, agents
    _sinks(store)  # A provider gets its gauges now, since a stuck queue may never start a session.


def runtime_closed(holder: str) -> None:
    runtimes.pop((os.getpid(), holder), None)


def start(store: Store, holder: str) -> "Recorder | None":
    """A recorder for one session, if anyone collects metrics."""
    if not (sinks := _sinks(store)):
        return None
    from stepwell.runtime.telemetry.recorder import Recorder

    return Recorder(sinks, runtimes.get((os.getpid(), holder), (store, ()))[1], store.clock)


def count_fault(store: Store, activity: Activity) -> None:
    for sink in _sinks(store):
        from stepwell.runtime.telemetry.measures import STORE_FAULTS

        sink.record(STORE_FAULTS, 1, (activity,))


def _sinks(store: Store) -> list[Sink]:
    found = [page for page, its_store in pages.copy().items() if its_store is store]
    if api := sys.modules.get("opentelemetry.metrics"):  # An application that collects has imported it.
        provider = api.get_meter_provider()
        # The API's own providers are placeholders, which record nothing.
        if not type(provider).__module__.startswith("opentelemetry.metrics."):
            found.append(_instruments_of(provider))
    return found


@lru_cache(maxsize=1)
def _instruments_of(provider: "MeterProvider") -> Sink:
    from stepwell.runtime.telemetry.instruments import Instruments

    return Instruments(provider)
