"""Kill workers whose commands append to files, then check that each line is there exactly once."""

import argparse
import asyncio
import gc
import random
import shutil
import sys
import tempfile
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from tests.file_kills.members import Setting, warm_up
from tests.file_kills.storm import Storm

MAX_SHOWN_PROBLEMS = 30


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.file_kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=500, help="how many must hit a worker with a thread")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="timing is not seeded")
    parser.add_argument("--postgres", action="store_true", help="with no source, and a cache for each worker")
    parser.add_argument("--jobs", type=int, default=8, help="how many runs are open at a time")
    parser.add_argument("--freezes", type=int, default=0, help="in a command, and as many at any moment")
    options = parser.parse_args()
    if options.freezes and not options.postgres:
        parser.error("A frozen worker keeps its threads on SQLite, so --freezes needs --postgres.")
    folder = Path(tempfile.mkdtemp(prefix="stepwell-file-kills-"))
    print(f"seed: {options.seed}", flush=True)

    with ExitStack() as stack:
        store = str(folder / "store.db")
        if options.postgres:
            server = stack.enter_context(import_module("tests.support.postgres").Postgres(fsync="off"))
            store = server.new_store(takeover_seconds=1)
            import_module("stepwell.stores.postgres.store")
        # A command's processes are known by how long one of them sleeps, which is over an hour.
        marker = f"4000.{random.SystemRandom().randrange(10**12)}"
        setting = Setting(folder, store, options.seed, marker, options.jobs, not options.postgres)
        asyncio.run(warm_up(setting))
        gc.freeze()
        storm = Storm(setting, shares_cache=not options.postgres)
        storm.run(options.kills, options.freezes)

    for name, figure in storm.figures.items():
        print(f"{name}: {figure}")
    print("where the threads were when their workers were killed:")
    for place, count in storm.landings.most_common():
        print(f"  {place}: {count}")
    print(f"problems: {len(storm.problems)}", *storm.problems[:MAX_SHOWN_PROBLEMS], sep="\n")
    if storm.problems:
        print(f"The workers' log and their caches are in {folder}.")
    else:
        shutil.rmtree(folder)
    return 1 if storm.problems else 0


if __name__ == "__main__":
    sys.exit(main())
