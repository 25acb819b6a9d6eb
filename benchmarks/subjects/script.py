"""The scripted model and the tools that every subject shares. It needs only the standard library."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

ANSWER, PROMPT, PAYLOAD = "done", "go", "x" * 200
MAX_STEPS = 1_000_000
Call = tuple[str, str, dict[str, str]]
"""An id, a tool's name and its arguments."""
History = Iterable[tuple[str, str]]
"""Pairs of "call" or "result" and a call's id, newest first."""


@dataclass(frozen=True)
class Setup:
    store: str | None = None
    """A folder, a Postgres URL, or None for no durability."""
    variant: str = ""
    url: str | None = None
    """A Chat Completions server to stream `model` from. Without one, the model is in the process."""
    model: str = ""
    aiohttp: bool = False
    """Whether a peer gets the transport that Stepwell uses, which costs less to use and more to import."""

    def transport(self) -> Any:
        from openai import DefaultAioHttpClient

        return DefaultAioHttpClient() if self.aiohttp else None

    def client(self) -> Any:
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=self.url, api_key="none", http_client=self.transport())


class Subject(Protocol):
    async def open(self, setup: Setup) -> None: ...
    async def run(self, thread: str, prompt: str) -> str: ...
    async def resume(self, thread: str) -> str: ...


@dataclass
class Script:
    turns: Sequence[Sequence[str]] = ()
    """The tools that the model calls in each turn. After the last, it answers."""
    latency_seconds: float = 0
    lookups: int = 0
    on_lookup: Callable[[str], None] | None = None
    on_turn: Callable[[int], Awaitable[None]] | None = None
    ledger: Path | None = None
    dies_in_payment: bool = False
    audits: bool = False
    """The model answers at once, and lists the calls that it was sent with no result."""
    unanswered: list[str] = field(default_factory=list)


script = Script()


async def open_subject(spec: str, store: str | None, **options: Any) -> Subject:
    """`spec` is `NAME` or `NAME:VARIANT`."""
    name, _, variant = spec.partition(":")
    subject: Subject = import_module(f"benchmarks.subjects.{name}").Subject()
    await subject.open(Setup(store, variant, **options))
    return subject


def plan(steps: int, latency_seconds: float = 0) -> None:
    script.turns, script.latency_seconds, script.lookups = [["lookup"]] * steps, latency_seconds, 0


async def finish_run(subject: Subject, thread: str) -> None:
    if (answer := await subject.run(thread, PROMPT)) != ANSWER:
        raise RuntimeError(f"Thread {thread} ended with {answer!r:.200}, before its script did.")


async def warm_up(subject: Subject) -> None:
    """Pays for lazy imports, connections and tables."""
    plan(3)
    await finish_run(subject, f"warm-up-{os.getpid()}")


async def model_turn(history: History, turn: int | None = None) -> list[Call]:
    """The calls of the next turn, or none to answer. It reads no further back than the newest result."""
    if script.latency_seconds:
        await asyncio.sleep(script.latency_seconds)
    if script.audits:
        seen = list(history)
        script.unanswered += [call for kind, call in seen if kind == "call" and ("result", call) not in seen]
        return []
    if turn is None:
        turn = next((int(call.split("_")[1]) + 1 for kind, call in history if kind == "result"), 0)
    if script.on_turn:
        await script.on_turn(turn)
    names = script.turns[turn] if turn < len(script.turns) else ()
    return [(f"call_{turn}_{number}", name, {"key": f"k{turn}"}) for number, name in enumerate(names)]


def _note(event: str) -> None:
    if script.ledger:
        with script.ledger.open("a") as file:
            file.write(f"{event}\n")


async def lookup(key: str) -> str:
    """Look up a key."""
    script.lookups += 1
    if script.on_lookup:
        script.on_lookup(key)
    return PAYLOAD


async def notify(key: str) -> str:
    """Send a notification."""
    _note("notify")
    return "sent"


async def pay(key: str) -> str:
    """Make a payment."""
    await asyncio.sleep(0.5)  # A parallel sibling has ample time to finish and be saved.
    _note("pay")
    if script.dies_in_payment:
        os.kill(os.getpid(), signal.SIGKILL)
    return "paid"


TOOLS = (lookup, notify, pay)
