"""Migrate a store while the workers and a client of release 0.1.0 are using it. Then audit the payments."""

import argparse
import asyncio
import logging
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, closing
from io import BytesIO
from pathlib import Path

from stepwell.stores.sql.format import OUTDATED
from tests.pool.cluster import ROOT, until
from tests.pool.fleet import Fleet, report
from tests.pool.storm import Storm
from tests.support.postgres import Postgres

RELEASE_COMMIT = "224385a"


def check_out(folder: Path) -> bool:
    """Return whether the release was found in this clone's history."""
    done = subprocess.run(["git", "archive", RELEASE_COMMIT, "src", "tests"], cwd=ROOT, capture_output=True)
    if not done.returncode:
        with tarfile.open(fileobj=BytesIO(done.stdout)) as archive:
            archive.extractall(folder, filter="data")
    return not done.returncode


class SideBySide(Storm):
    async def pause(self):
        await asyncio.sleep(1)


async def upgrade(fleet: Fleet, released: Path, seconds: float) -> list[str]:
    ledger, problems = fleet.ledger, []
    old_workers = [fleet.start_worker(released) for _ in range(3)]
    old_client = fleet.start(str(ROOT / "tests/pool/old_client.py"), root=released)
    await until(lambda: len(ledger.find("effect", tool="pay")) > 20)
    # These two wait inside a payment.
    finisher, victim = [
        await fleet.author_of("effect", ref=f"{x}/0.0/pay!") for x in ("finished", "orphaned")
    ]

    fleet.release = 2
    migration = fleet.start("-m", "stepwell", "migrate")
    await until(lambda: migration.poll() is not None)
    assert migration.returncode == 0, fleet.log(migration)
    fleet.kill(migration)
    migrated_at = len(ledger.read())
    await until(lambda: all(OUTDATED in fleet.log(worker) for worker in old_workers))

    for _ in range(2):
        fleet.start_worker()
    async with fleet.connected():
        await until(lambda: ledger.find("effect", release=2))
        waits = asyncio.create_task(time_starts(fleet, waited := []))
        await (storm := SideBySide(fleet, 0)).run(seconds, ["pause"])
        waits.cancel()
        ledger.write("release", job="finished")
        if await fleet.author_of("effect", ref="finished/1.0/pay") is not finisher:
            problems.append("An old worker did not finish the run that it held.")
        await until(lambda: ledger.find("told", id="finished"))
        fleet.kill(victim)
        fleet.kill(old_client)
        for worker in set(old_workers) - {victim}:
            await fleet.redeploy(worker)
        evidence = await fleet.settle()

    later = [line for line in evidence.lines[migrated_at:] if line["event"] == "submitted"]
    old_pids = {worker.pid for worker in old_workers}
    for job in (line["job"] for line in later):
        if any(line["pid"] in old_pids for line in fleet.starts(job)):
            problems.append(f"An old worker took {job}, which was sent after the migration.")
    figures = {
        name: figure for name, figure in storm.figures(evidence).items() if not name.startswith("fault")
    }
    figures["requests from the old client after the migration"] = sum(
        x["pid"] == old_client.pid for x in later
    )
    figures["longest wait of a new run for its first tool"] = f"{max(waited):.1f} s, of {len(waited)}"
    report(figures, problems := problems + evidence.problems())
    return problems


async def time_starts(fleet: Fleet, waited: list[float]) -> None:
    while True:
        job, began = f"timed{len(waited)}", time.monotonic()
        await fleet.submit(job, "look")
        await until(lambda job=job: fleet.starts(job))
        waited.append(time.monotonic() - began)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.pool.upgrade", description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--seconds", type=float, default=20, help="how long both releases run side by side")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    folder = Path(tempfile.mkdtemp(prefix="stepwell-upgrade-"))
    problems = []
    if check_out(released := folder / "released"):
        print(f"ledger and logs, kept if it fails: {folder}", flush=True)
        with ExitStack() as stack:
            url = (
                stack.enter_context(Postgres()).new_store() if options.postgres else str(folder / "store.db")
            )
            fleet = stack.enter_context(closing(Fleet(url, folder)))
            problems = asyncio.run(upgrade(fleet, released, options.seconds))
    else:
        print(f"Skipped: this clone's history lacks {RELEASE_COMMIT}, which is release 0.1.0.")
    if not problems:
        shutil.rmtree(folder)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
