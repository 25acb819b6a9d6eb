"""The processes of the workload `turn`. A peer's environment imports this too."""

import asyncio
import json
import os
import resource
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from urllib.request import urlopen

from benchmarks.harness.meters import Stopwatch
from benchmarks.harness.results import Sample
from benchmarks.subjects.chat.script import (
    EARLIER_ANSWER,
    EARLIER_QUESTION,
    EARLIER_TURNS,
    QUESTION,
    WORDS,
    Chat,
    copy_thread,
)

Pieces = list[tuple[float, str]]
"""Each piece of an answer, after the time at which it was delivered."""
_GAP_MS = 1
"""Between the model's deltas, for a turn that runs alone."""


def _open(subject: str, store: str, url: str) -> AbstractAsyncContextManager[Chat]:
    module = import_module(f"benchmarks.subjects.chat.{subject.replace(':', '_')}")
    return module.chat(f"{store}/store.db", url, "chat")


def _names(count: int) -> list[str]:
    """None is a part of another, or of any other text that is stored."""
    return [f"thread-{number:04}" for number in range(count)]


async def fill(subject: str, store: str, url: str, threads: int) -> None:
    """Gives each thread its earlier turns."""

    async def talk(thread: str) -> None:
        for number in range(EARLIER_TURNS):
            pieces: list[str] = []
            await chat.turn(thread, f"{thread}-{number}", EARLIER_QUESTION, pieces.append)
            if "".join(pieces) != EARLIER_ANSWER:
                raise RuntimeError(f"{subject} gave the answer {''.join(pieces)!r:.200}.")

    first, *others = _names(threads)
    async with _open(subject, store, url) as chat:
        await asyncio.gather(*map(talk, [first] if chat.thread_column else [first, *others]))
    if chat.thread_column:
        copy_thread(f"{store}/store.db", chat.thread_column, first, others)


def _tag(thread: str) -> str:
    return f"{os.getpid()}-{thread}"


async def _ask(chat: Chat, thread: str, gap_ms: int) -> Pieces:
    pieces: Pieces = []
    prompt = f"{QUESTION} {_tag(thread)} {gap_ms}"
    await chat.turn(thread, f"{thread}-timed", prompt, lambda text: pieces.append((time.monotonic(), text)))
    if (answer := "".join(text for _, text in pieces)) != "".join(WORDS):
        raise RuntimeError(f"The turn on {thread} gave the answer {answer!r:.200}.")
    return pieces


def _held_ms(url: str, thread: str, pieces: Pieces) -> Iterator[float]:
    """For each word, from the model server's write until the last of it was delivered."""
    with urlopen(f"{url}/written/{_tag(thread)}") as response:
        written = json.load(response)
    characters = words = 0
    for delivered_at, text in pieces:
        characters += len(text)
        before, words = words, characters // len(WORDS[0])
        yield from ((delivered_at - at) * 1e3 for at in written[before:words])


def _delays(url: str, answers: dict[str, Pieces]) -> Sample:
    held = [each for thread, pieces in answers.items() for each in _held_ms(url, thread, pieces)]
    return {"p99_ms": statistics.quantiles(held, n=100, method="inclusive")[98], "worst_ms": max(held)}


async def sample(
    subject: str, store: str, url: str, alone: int, crowd: int, crowd_gap_ms: int, profile: str | None
) -> Sample:
    """One turn to warm up, then some one by one, and then a crowd at once. Each has a thread of its own."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    first, *threads = _names(1 + alone + crowd)
    async with _open(subject, store, url) as chat:
        await _ask(chat, first, _GAP_MS)
        watch, cpu = Stopwatch(profile), chat.cpu_seconds()
        answers = {thread: await _ask(chat, thread, _GAP_MS) for thread in threads[:alone]}
        found = {"cpu_ms": (chat.cpu_seconds() - cpu) / alone * 1e3}
        watch.stop()
        found |= _delays(url, answers)

        watch, cpu = Stopwatch(), chat.cpu_seconds()
        asked = (_ask(chat, thread, crowd_gap_ms) for thread in threads[alone:])
        ends = await asyncio.gather(*asked, return_exceptions=True)
        together = {"cpu_ms": (chat.cpu_seconds() - cpu) / crowd * 1e3, "seconds": watch.stop()["seconds"]}
    answers = {
        thread: end for thread, end in zip(threads[alone:], ends, strict=True) if isinstance(end, list)
    }
    if errors := [end for end in ends if not isinstance(end, list)]:
        if not answers:
            raise errors[0]
        together["unfinished"] = f"failed {len(errors)} turns of {crowd}, with `{type(errors[0]).__name__}`"
    return found | {f"crowd_{key}": value for key, value in (together | _delays(url, answers)).items()}
