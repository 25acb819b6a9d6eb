"""Put three workers and their Postgres through faults, then check that nothing was lost or repeated."""

import argparse
import asyncio
import logging
import random
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.pool.cluster import Cluster
from tests.pool.storm import FAULTS, Storm
from tests.support.postgres import Postgres

MAX_SHOWN_PROBLEMS = 30


async def weather(cluster: Cluster, options) -> list[str]:
    async with cluster.connected():
        storm = Storm(cluster, options.seed)
        await storm.run(options.seconds, options.faults)
        evidence = await cluster.settle()
        if problems := evidence.problems():
            (cluster.folder / "export.jsonl").write_text("".join([x async for x in cluster.client.export()]))
    for name, figure in {**storm.figures(evidence), "problems": len(problems)}.items():
        print(f"{name}: {figure}")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.pool", description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="no round of faults starts after this")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="timing is not seeded")
    parser.add_argument("--takeover-seconds", type=float, default=3)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    options = parser.parse_args()
    logging.getLogger("stepwell").setLevel(logging.ERROR)
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    folder = Path(tempfile.mkdtemp(prefix="stepwell-pool-"))
    print(f"seed: {options.seed}\nledger and logs, kept if it fails: {folder}", flush=True)

    with Postgres() as server, closing(Cluster(server, folder, options.takeover_seconds)) as cluster:
        problems = asyncio.run(weather(cluster, options))

    if problems:
        print(*problems[:MAX_SHOWN_PROBLEMS], sep="\n")
    else:
        shutil.rmtree(folder)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
