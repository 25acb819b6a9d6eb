"""The measures as instruments of the application's OpenTelemetry meter provider."""

import logging
from collections.abc import Callable
from functools import partial
from typing import get_args

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from stepwell.runtime.telemetry import gauges, registry
from stepwell.runtime.telemetry.measures import GAUGES, RECORDED, STORE_FAULTS, Labels, Measure
from stepwell.version import __version__

log = logging.getLogger("stepwell")


class Instruments:
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("stepwell", __version__)
        self._record: dict[Measure, Callable[[float, dict[str, str]], None]] = {}
        self._unreported: gauges.Readings = {}
        for each in RECORDED:
            if each.kind == "counter":
                self._record[each] = meter.create_counter(each.name, each.unit, each.description).add
            else:
                self._record[each] = meter.create_histogram(
                    each.name, each.unit, each.description, explicit_bucket_boundaries_advisory=each.buckets
                ).record
        for each in GAUGES:
            meter.create_observable_gauge(
                each.name, [partial(self._observe, each)], each.unit, each.description
            )
        for activity in get_args(registry.Activity):  # A series that starts at 1 shows no increase.
            self.record(STORE_FAULTS, 0, (activity,))

    def record(self, measure: Measure, value: float, labels: Labels) -> None:
        try:
            self._record[measure](value, _attributes(measure, labels))
        except Exception:  # The application's views and filters run in here, and must not stop a run.
            log.exception("Recording a metric failed")

    def _observe(self, gauge: Measure, options: CallbackOptions) -> list[Observation]:
        """A collection asks for each gauge once, so one read serves them all."""
        if gauge not in self._unreported:
            self._unreported = gauges.read(registry.open_stores(), self)
        values = self._unreported.pop(gauge)
        return [Observation(value, _attributes(gauge, labels)) for labels, value in values.items()]


def _attributes(measure: Measure, labels: Labels) -> dict[str, str]:
    return {name: value for name, value in zip(measure.labels, labels, strict=True) if value}
