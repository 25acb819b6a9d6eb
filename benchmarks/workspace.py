"""What a workspace costs on a large tree, beside git. The model is scripted, and the store is SQLite.

It needs git and bubblewrap. The sides take turns, so that a busy machine slows both.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import shutil
import sqlite3
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import mean, median

from benchmarks.harness.meters import resident_bytes, stored_bytes
from stepwell import Agent, Limits, Runtime, tool
from stepwell.kernel.format.messages import ToolCall
from stepwell.kernel.format.model import ModelRequest
from stepwell.testing import FunctionModel, call
from stepwell.workspace import Bubblewrap, Workspace
from stepwell.workspace.folders import watching

GIT = "`git add -A` and `git commit`"
SHELL = "A `shell` call that changes one file"
SHELL_AFTER_WRITE = "The same, just after a `write_file`"
SCANNING = "The `shell` call, with no inotify"
PLAIN = "An ordinary durable step"
WRITE = "`write_file`"
Times = dict[str, list[float]]
Steps = Iterable[tuple[str, ToolCall]]


def make_tree(top: Path, count: int) -> list[str]:
    """Text files of about 2 KB, all different, a hundred to a folder."""
    dice, paths = random.Random(0), [f"part{n // 100}/file{n}.txt" for n in range(count)]
    for path in paths:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(dice.randbytes(1000).hex("\n", 40) + "\n")
    return paths


def git(folder: Path, *arguments: str) -> None:
    """It has default settings, except that it starts no collection in the background."""
    settings = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *settings, *arguments], cwd=folder, env=env, check=True, capture_output=True)


def commit(folder: Path) -> float:
    started = time.perf_counter()
    git(folder, "add", "-A")
    git(folder, "commit", "--quiet", "--message", "A change")
    return time.perf_counter() - started


@tool
async def ordinary() -> str:
    return "x" * 200


class Driver:
    """Plays the model. A step is timed from its reply to the next request, so it includes every commit."""

    def __init__(self, source: Path | None) -> None:
        self.times: Times = defaultdict(list)
        self._steps: Iterator[tuple[str, ToolCall]] = iter(())
        self._label, self._started = "", 0.0
        self.agent = Agent(
            FunctionModel(self._respond),
            tools=[ordinary],
            capabilities=[Workspace(source, sandbox=Bubblewrap())],
            limits=Limits(steps=100_000),
        )

    def _respond(self, request: ModelRequest) -> ToolCall | str:
        self.times[self._label].append(time.perf_counter() - self._started)
        self._label, reply = next(self._steps, ("", "Done."))
        self._started = time.perf_counter()
        return reply

    async def run(self, runtime: Runtime, thread: str, steps: Steps = (), label: str = "") -> None:
        """`label` names the time until the first request."""
        self._steps, self._label, self._started = iter(steps), label, time.perf_counter()
        if (result := await runtime.run("Go.", thread=thread)).status != "completed":
            raise RuntimeError(f"The run did not finish its script: {result.error}")


def count_contents(folder: Path) -> tuple[int, int]:
    with closing(sqlite3.connect(folder / "store.db")) as db:
        return db.execute("SELECT count(*) FROM contents").fetchone()[0], stored_bytes(str(folder))


async def measure_steps(folder: Path, count: int, rounds: int) -> None:
    source, repository, store = folder / "source", folder / "git", folder / "store"
    paths, driver = make_tree(source, count), Driver(source)
    shutil.copytree(source, repository)
    git(repository, "init")
    times, chosen = driver.times, random.Random(0).sample(paths, 2 * rounds)
    times["git: the first commit"].append(commit(repository))
    git(repository, "gc")

    def append(path: str) -> ToolCall:
        return call("shell", command=f"echo more >> {path}")

    def append_in_git(path: str, label: str) -> None:
        with (repository / path).open("a") as file:
            file.write("more\n")
        times[label].append(commit(repository))

    def watched() -> Steps:
        yield "The first command, which fills a folder", call("shell", command="true")
        for number, path in enumerate(chosen[:rounds]):
            append_in_git(path, GIT)
            yield SHELL, append(path)
            for label in (PLAIN, WRITE)[:: 1 if number % 2 else -1]:
                new = call("write_file", path=f"new{number}.txt", content=f"{number:200}")
                yield label, new if label == WRITE else call("ordinary")
            yield SHELL_AFTER_WRITE, append(path)

    def scanned() -> Steps:
        yield "", call("shell", command="true")
        for path in chosen[rounds:]:
            append_in_git(path, f"{GIT}, again")
            yield SCANNING, append(path)

    async with Runtime(driver.agent, store=store / "store.db") as runtime:
        await driver.run(runtime, "first", label="The first thread")
        sizes = [(0, 0), count_contents(store)]
        started = time.perf_counter()
        await runtime.fork("first", new_thread="fork")
        times["A fork"].append(time.perf_counter() - started)
        sizes.append(count_contents(store))
        await driver.run(runtime, "second", label="A second thread from the same source")
        sizes.append(count_contents(store))
        await driver.run(runtime, "first", watched())
        watching.MAX_WATCHES = 0
        await driver.run(runtime, "second", scanned())
        changed = [len((await runtime.files(thread)).changes()) for thread in ("first", "second")]
        if changed != [2 * rounds, rounds]:
            raise RuntimeError("Some calls did not change their files.")
    report(times, sizes)


def report(times: Times, sizes: list[tuple[int, int]]) -> None:
    print("| Step | Median, ms | Mean, ms | Fastest, ms | Ratio of medians | Goal |")
    print("|---|---|---|---|---|---|")
    groups = {GIT: [SHELL, SHELL_AFTER_WRITE], f"{GIT}, again": [SCANNING], PLAIN: [WRITE]}
    for base, labels in groups.items():
        for label in (base, *labels):
            figures = " | ".join(f"{of(times[label]) * 1e3:.1f}" for of in (median, mean, min))
            ratio, goal = median(times[label]) / median(times[base]), 2 if base == PLAIN else 0.5
            verdict = f"{ratio:.2f} | {goal}, {'met' if ratio <= goal else '**not met**'}"
            print(f"| {label} | {figures} | {' | ' if label == base else verdict} |")
    print("\n| Once | ms | Contents stored | Bytes that the store grows by |\n|---|---|---|---|")
    for index, label in enumerate(("The first thread", "A fork", "A second thread from the same source")):
        contents, size = (new - old for old, new in zip(sizes[index], sizes[index + 1], strict=True))
        print(f"| {label} | {times[label][0] * 1e3:,.0f} | {contents:,} | {size:,} |")
    for label in ("The first command, which fills a folder", "git: the first commit"):
        print(f"| {label} | {times[label][0] * 1e3:,.0f} | | |")


async def _handle_a_large_file(folder: Path, megabytes: int) -> int:
    driver = Driver(None)
    async with Runtime(driver.agent, store=folder / "store.db") as runtime:
        await driver.run(runtime, "t", [("", call("shell", command="echo warm > up"))])
        before, make = resident_bytes(peak=True), f"head -c {megabytes}MB /dev/urandom > large"
        await driver.run(runtime, "t", [("", call("shell", command=make))])
        shutil.rmtree(os.environ["STEPWELL_CACHE"])
        await driver.run(runtime, "t", [("", call("shell", command="wc -c < large > size"))])
        files = await runtime.files("t")
        streamed = sum([len(piece) async for piece in files.stream("large")])
        if not streamed == int(await files.read("size")) == megabytes * 10**6:
            raise RuntimeError("The file did not come back whole.")
        return resident_bytes(peak=True) - before


def memory_added(megabytes: int) -> int:
    """A command makes a file, which is stored, put into an empty cache, and streamed."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPWELL_CACHE"] = f"{folder}/cache"
        return asyncio.run(_handle_a_large_file(Path(folder), megabytes))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workspace", description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--megabytes", type=int, nargs="*", default=[40, 400], help="of each large file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPWELL_CACHE"] = f"{folder}/cache"
        asyncio.run(measure_steps(Path(folder), options.files, options.rounds))
    print("\n| A file of, MB | Peak memory added, MB |\n|---|---|")
    for megabytes in options.megabytes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"| {megabytes} | {process.submit(memory_added, megabytes).result() / 1e6:.0f} |")


if __name__ == "__main__":
    main()
