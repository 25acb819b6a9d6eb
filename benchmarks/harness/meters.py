"""What a sample measures about its own process."""

import cProfile
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path


class Stopwatch:
    """Starts when it is made. With `profile`, it writes a profile of this thread to that file."""

    def __init__(self, profile: str | None = None) -> None:
        self._path, self._profiler = profile, cProfile.Profile() if profile else None
        if self._profiler:
            self._profiler.enable()
        os.getsid(0)  # Marks the start for strace.
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def stop(self, steps: int = 1) -> dict[str, float]:
        wall, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        os.getsid(0)
        if self._profiler:
            self._profiler.dump_stats(self._path)
        return {"seconds": wall, "wall_ms": wall / steps * 1e3, "cpu_ms": cpu / steps * 1e3}


def stored_bytes(folder: str | None) -> int:
    """A SQLite file counts as it would with its log folded in."""
    total = 0
    for path in Path(folder).rglob("*") if folder else ():
        if path.suffix == ".db":
            with closing(sqlite3.connect(path)) as db:
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                total += db.execute(query).fetchone()[0]
        elif path.is_file() and not path.name.endswith(("-wal", "-shm", "-journal")):
            total += path.stat().st_size
    return total


def resident_bytes(*, peak: bool = False) -> int:
    """Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:" if peak else "VmRSS:")[1].split()[0]) * 1024
