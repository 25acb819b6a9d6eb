"""The measures of one store as a Prometheus page. It has a registry of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Counter, Histogram, generate_latest, start_http_server
from prometheus_client.core import CollectorRegistry, GaugeMetricFamily, Metric

from stepwell.errors import StepwellError
from stepwell.runtime.telemetry import gauges, registry
from stepwell.runtime.telemetry.measures import RECORDED, STORE_FAULTS, Labels, Measure
from stepwell.stores.protocol import Store


class Page:
    media_type = CONTENT_TYPE_PLAIN_0_0_4

    def __init__(self, store: Store) -> None:
        self._store = store
        self._families = {measure: _family(measure) for measure in RECORDED}
        self._series: dict[tuple[Measure, Labels], Callable[[float], None]] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        for activity in get_args(registry.Activity):  # A series that starts at 1 shows no increase.
            self.record(STORE_FAULTS, 0, (activity,))

    @asynccontextmanager
    async def counting(self) -> AsyncIterator[None]:
        registry.pages[self] = self._store
        try:
            yield
        finally:
            del registry.pages[self]

    @asynccontextmanager
    async def served_at(self, host: str, port: int) -> AsyncIterator[int]:
        """Count, and serve the page from a thread, to anyone who can reach it. Gives the port."""
        try:
            server, _ = start_http_server(port, host, self._registry)
        except (OSError, UnicodeError) as error:
            raise StepwellError(
                f"Cannot serve metrics on {host}:{port}: {error}. Give another address or port."
            ) from None
        try:
            async with self.counting():
                yield server.server_port
        finally:
            await asyncio.to_thread(server.shutdown)
            server.server_close()

    def record(self, measure: Measure, value: float, labels: Labels) -> None:
        if (record := self._series.get((measure, labels))) is None:
            series = self._families[measure].labels(*labels)
            record = series.inc if isinstance(series, Counter) else series.observe
            self._series[measure, labels] = record
        record(value)

    def render(self) -> bytes:
        """This blocks while it reads the store."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        # The gauges come first, so that a failure to read them is among the faults on this very page.
        for gauge, values in gauges.read([self._store], self).items():
            family = GaugeMetricFamily(_name(gauge), gauge.description, labels=_label_names(gauge))
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
        for each in self._families.values():
            for metric in each.collect():
                # The library can turn these extra series off only for the whole process.
                metric.samples = [x for x in metric.samples if x.name != f"{metric.name}_created"]
                yield metric


def _family(measure: Measure) -> Counter | Histogram:
    name, labels = _name(measure), _label_names(measure)
    if measure.kind == "counter":
        return Counter(name, measure.description, labels, registry=None)
    return Histogram(name, measure.description, labels, registry=None, buckets=measure.buckets)


def _name(measure: Measure) -> str:
    """The name that OpenTelemetry's exporter would give it, so that one set of rules suits both ways."""
    return measure.name.replace(".", "_") + ("_seconds" if measure.unit == "s" else "")


def _label_names(measure: Measure) -> list[str]:
    return [label.replace(".", "_") for label in measure.labels]
