"""Run many seeds on every core, or replay one."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import get_args

from stepwell.kernel.core.transitions import TRANSITIONS
from stepwell.kernel.records import Record
from tests.simulator.dice import FAULTS, FEATURES
from tests.simulator.tally import Tally, run_seeds, spare_the_gc

SEEDS_PER_BATCH, SEEDS_PER_PROCESS = 50, 2000
PROGRESS_SECONDS = 10
MAX_FAILURES_SHOWN = 50


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first of them")
    parser.add_argument("--seed", type=int, help="replay this one, and print all that happens")
    options = parser.parse_args()
    if options.seed is not None:
        failures = run_seeds([options.seed], verbose=True).failures
        print(failures[0] if failures else f"Seed {options.seed} passed.")
        return bool(failures)
    tally = _soak(range(options.start, options.start + options.seeds))
    _summarise(tally)
    return bool(tally.failures)


def _soak(seeds):
    total, started = Tally(), time.monotonic()
    reported = started
    for tally in _tallies(seeds):
        for report in tally.failures[: max(MAX_FAILURES_SHOWN - len(total.failures), 0)]:
            print(report, flush=True)
        total.add(tally)
        if (now := time.monotonic()) - reported > PROGRESS_SECONDS:
            reported, done = now, seeds.start + total.seeds
            progress = f"{total.seeds:,} of {len(seeds):,} seeds, {len(total.failures)} failed"
            rest = f"All before {done} are done; the rest are --start {done} --seeds {seeds.stop - done}"
            print(f"{progress}, {now - started:.0f} s. {rest}", flush=True)
    return total


def _tallies(seeds):
    """One for each batch, in order. Processes are replaced at times, since their caches grow."""
    cores = os.cpu_count() or 1
    for part in _pieces(seeds, cores * SEEDS_PER_PROCESS):
        batches = _pieces(part, SEEDS_PER_BATCH)
        with ProcessPoolExecutor(min(cores, len(batches)), initializer=spare_the_gc) as pool:
            yield from pool.map(run_seeds, batches)


def _pieces(seeds, size):
    return [seeds[first : first + size] for first in range(0, len(seeds), size)]


def _summarise(tally):
    seen = sorted(tally.counts.keys() - FAULTS.keys() - FEATURES.keys())
    for title, names in (("Faults", FAULTS), ("Features", FEATURES), ("What followed", seen)):
        print(f"\n{title}")
        for name in names:
            print(f"{tally.counts[name]:12,}  {name}")
    unreached = tally.unreached()
    print(f"\nUnreached: {len(unreached)} of {sum(map(len, TRANSITIONS.values()))} transitions")
    for here, there in unreached:
        print(f"  {here.contract_name} -> {there.contract_name}")
    written = {name.split()[1].rstrip(":") for name in tally.counts if name.startswith("record ")}
    unwritten = sorted({kind.__struct_config__.tag for kind in get_args(Record)} - written)
    print(f"\nKinds of record that no seed wrote: {', '.join(unwritten) or 'none'}")
    milliseconds = 1000 * tally.cpu_seconds / max(tally.seeds, 1)
    print(f"\n{tally.seeds:,} seeds, {milliseconds:.0f} ms of one core each, {len(tally.failures)} failed")
    found = [(checker, report.seed) for report in tally.failures for checker in dict(report.violations)]
    for checker, count in Counter(checker for checker, _ in found).most_common():
        seeds = [seed for name, seed in found if name == checker][:MAX_FAILURES_SHOWN]
        print(f"  {checker}: {count}, such as {', '.join(map(str, seeds))}")


if __name__ == "__main__":
    sys.exit(main())
