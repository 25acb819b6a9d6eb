"""Kill workers that serve owners with budgets and a schedule, then check the spend, usage and ticks."""

import argparse
import asyncio
import gc
import json
import logging
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from tests.owner_kills import members
from tests.owner_kills.members import Setting

WORKERS = 3
LONGEST_PAUSE_SECONDS = 0.8
PATIENCE_SECONDS = 120
MAX_SHOWN_PROBLEMS = 30


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.owner_kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="how many at random moments")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="timing is not seeded")
    parser.add_argument("--owners", type=int, default=4, help="how many are served at a time")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="stepwell-owner-kills-"))
    print(f"seed: {options.seed}", flush=True)

    with ExitStack() as stack:
        store = str(folder / "store.db")
        if options.postgres:
            server = stack.enter_context(import_module("tests.support.postgres").Postgres(fsync="off"))
            store = server.new_store(takeover_seconds=1)
            import_module("stepwell.stores.postgres.store")
        setting = Setting(folder, store, options.seed, options.owners)
        asyncio.run(members.warm_up(setting))
        gc.freeze()
        figures = storm(setting, options.kills)

    audited = json.loads(setting.report.read_text()) if setting.report.exists() else None
    found, problems = audited or ({}, ["The runs did not finish, or the audit failed."])
    for name, figure in (figures | found).items():
        print(f"{name}: {figure}")
    print(f"problems: {len(problems)}", *problems[:MAX_SHOWN_PROBLEMS], sep="\n")
    if problems:
        print(f"The workers' log and the bill are in {folder}.")
    else:
        shutil.rmtree(folder)
    return 1 if problems else 0


def storm(setting: Setting, kills: int) -> dict[str, int]:
    """This process forks the others, so it never opens their store."""
    forking, dice = multiprocessing.get_context("fork"), random.Random(setting.seed)
    ready, calm = forking.RawValue("b"), forking.RawValue("b")
    figures = {"kills at a random moment": 0, "kills just before or after the commit of a tick": 0}
    at_random, at_a_tick = figures

    def start(role, *arguments):
        def run():
            logging.basicConfig(filename=setting.folder / "log", format="%(process)d %(message)s")
            asyncio.run(role(setting, *arguments))

        (process := forking.Process(target=run, daemon=True)).start()
        return process

    def pause(seconds):
        """Meanwhile, each worker that has died is replaced."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and feeder.is_alive():
            for place, worker in enumerate(workers):
                if not worker.is_alive():
                    if worker.exitcode >= 0:
                        raise RuntimeError(f"The worker {worker.pid} ended by itself.")
                    figures[at_a_tick] += 1
                    workers[place] = start(members.work, calm)
            time.sleep(0.01)

    feeder, workers = start(members.feed, ready, calm), []
    try:
        while not ready.value and feeder.is_alive():
            time.sleep(0.01)
        workers += [start(members.work, calm) for _ in range(WORKERS)]
        while figures[at_random] < kills and feeder.is_alive():
            pause(dice.uniform(0.05, LONGEST_PAUSE_SECONDS))
            (victim := workers.pop(dice.randrange(WORKERS))).kill()
            victim.join()
            figures[at_random] += 1
            workers.append(start(members.work, calm))
        calm.value = 1
        pause(PATIENCE_SECONDS)
    finally:
        for process in (feeder, *workers):
            process.kill()
            process.join()
    return figures


if __name__ == "__main__":
    sys.exit(main())
