"""What many seeds add up to."""

import gc
import time
from collections import Counter
from dataclasses import dataclass, field

from stepwell.kernel.core.transitions import TRANSITIONS
from tests.simulator.simulation import Report, simulate


@dataclass
class Tally:
    seeds: int = 0
    cpu_seconds: float = 0.0
    failures: list[Report] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    edges: set = field(default_factory=set)

    def add(self, other):
        self.seeds += other.seeds
        self.cpu_seconds += other.cpu_seconds
        self.failures += other.failures
        self.counts.update(other.counts)
        self.edges |= other.edges

    def unreached(self):
        moves = [(here, there) for here, targets in TRANSITIONS.items() for there in sorted(targets)]
        return [(here, there) for here, there in moves if (here.value, there.value) not in self.edges]


def spare_the_gc():
    """With the default settings, a tenth of a seed's time goes to collections that find little."""
    gc.freeze()
    gc.set_threshold(100_000)


def run_seeds(seeds, verbose=False):
    total = Tally()
    for seed in seeds:
        started = time.process_time()
        report = simulate(seed, verbose)
        failures = [report] if report.violations else []
        total.add(Tally(1, time.process_time() - started, failures, report.counts, report.edges))
    return total
