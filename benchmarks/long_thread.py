"""One run of 10,000 steps in an 8,000-token window, on SQLite, through the public API.

A scripted model reads one entry of a made-up log at each step. 100 entries hold a fact. At the end it
asks `search_this_thread` for each, once by key words and once by a paraphrase, and a fact counts as
found if its whole sentence is in that one result. The cases in long_thread_facts.txt are model-labelled.

Bytes are those of each request as Chat Completions would send it. The scripted model reports no usage,
so the window is kept by the estimate alone, unless `--tokenizer` gives it real counts to report.
"""

import argparse
import asyncio
import gc
import json
import random
import tempfile
import time
import tracemalloc
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from stepwell import Agent, Limits, Message, Runtime
from stepwell.kernel.core import counting
from stepwell.kernel.format.model import ModelReply, ModelRequest, Usage
from stepwell.models.openai.chat.request import encode_request
from stepwell.models.openai.presets import UNKNOWN_SERVER
from stepwell.models.openai.writing import Target
from stepwell.testing import FunctionModel, call

WINDOW_TOKENS = 8000
TASK = "Read the depot's log from its first entry to its last, then answer questions about it."
LINES = Path(__file__).with_name("long_thread_facts.txt").read_text("utf-8").splitlines()
FACTS = [line.split(" | ") for line in LINES if not line.startswith("#")]
WHO = ["The night shift", "A driver", "The supervisor", "A customer", "The inspector", "Our supplier"]
DID = ["moved", "counted", "ordered", "returned", "checked", "repaired", "signed for", "asked about"]
WHAT = ["pallets", "boxes of paper", "spare parts", "invoices", "tools", "cables", "uniforms", "keys"]
WHERE = ["in the yard", "at the front desk", "before lunch", "near the gate", "on Monday", "by phone"]
Count = Callable[[str], float]


def entry(number: int, steps: int) -> str:
    """Three sentences. The facts are spread evenly, and the last is well out of the window by the end."""
    dice = random.Random(number)
    sentences = [
        f"{dice.choice(WHO)} {dice.choice(DID)} {dice.randint(2, 99)} {dice.choice(WHAT)} "
        f"{dice.choice(WHERE)}."
        for _ in range(3)
    ]
    index, rest = divmod(number, (steps - 100) // len(FACTS))
    if not rest and index < len(FACTS):
        sentences[1] = FACTS[index][0]
    return " ".join(sentences)


def size(request: ModelRequest, count: Count) -> int:
    """The text, the schemas as JSON, and five tokens of chat template for each part."""
    schemas = [
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools
    ]
    texts = [request.system, json.dumps(schemas)]
    for turn in request.messages:
        texts += filter(None, [turn.text, *(result.text for result in turn.results)])
        texts += [json.dumps({"name": made.name, "arguments": made.arguments}) for made in turn.calls]
    return int(sum(count(text) + 5 for text in texts))


class Reader:
    """The scripted model, which also measures what it is sent."""

    def __init__(self, steps: int, real: Count | None, encodes: bool) -> None:
        self.steps, self.real, self.encodes = steps, real, encodes
        self.totals: Counter[str] = Counter()
        self.largest_tokens, self.last_body = 0, b""
        self.heap_bytes: dict[int, int] = {}
        self.questions = self._questions()
        self.asked: tuple[str, str] | None = None

    def _questions(self) -> Iterator[tuple[str, str, str]]:
        for fact, _, paraphrase in FACTS:
            yield "paraphrase", fact, paraphrase
        for fact, words, _ in FACTS:
            yield "key words", fact, words

    def reply(self, request: ModelRequest) -> ModelReply:
        tokens = size(request, self.real or counting.of_text)
        self.largest_tokens = max(self.largest_tokens, tokens)
        if request.turn < self.steps:
            self._measure(request)
        said = Message.assistant(self._say(request))
        return ModelReply(said, Usage(tokens, 20) if self.real else None)

    def _measure(self, request: ModelRequest) -> None:
        self.totals[request.purpose] += 1
        self.totals["without the task"] += request.purpose == "turn" and TASK not in request.messages[0].text
        if self.encodes:
            body = encode_request(request, "scripted", Target("scripted", UNKNOWN_SERVER))
            self.totals.update(bytes=len(body), repeated=shared(body, self.last_body))
            self.last_body = body
        if tracemalloc.is_tracing() and request.turn + 1 in (self.steps // 10, self.steps // 2, self.steps):
            gc.collect()
            self.heap_bytes[request.turn + 1] = tracemalloc.get_traced_memory()[0]

    def _say(self, request: ModelRequest) -> object:
        if request.purpose == "summary":
            return f"{request.turn} entries were read. " + "They were routine movements of stock. " * 20
        if request.turn < self.steps:
            return call("read_entry", number=request.turn)
        if self.asked:
            self.totals[self.asked[0]] += self.asked[1] in request.messages[-1].results[0].text
        for kind, fact, query in self.questions:
            self.asked = kind, fact
            return call("search_this_thread", query=query)
        return "done"


def shared(one: bytes, other: bytes) -> int:
    return bisect(range(min(len(one), len(other))), False, key=lambda end: one[: end + 1] != other[: end + 1])


async def long_thread(path: Path, reader: Reader, semantic: bool) -> None:
    async def read_entry(number: int) -> str:
        """Read one entry of the log."""
        return entry(number, steps)

    steps = reader.steps
    agent = Agent(
        FunctionModel(reader.reply),
        instructions="You keep the records of a depot.",
        tools=[read_entry],
        context_window=WINDOW_TOKENS,
        semantic_search=semantic,
        limits=Limits(steps=steps + 2 * len(FACTS) + 1),
    )
    if (await agent.run(TASK, store=path)).output != "done":
        raise RuntimeError("The run did not finish its script.")
    totals = reader.totals
    print(f"Largest request: {reader.largest_tokens:,} tokens, {'real' if reader.real else 'estimated'}")
    print(f"Requests: {totals['turn']:,} turns, {totals['summary']} summaries")
    print(f"Turns without the task: {totals['without the task']}")
    if reader.encodes:
        print(f"Bytes that repeat the last request's prefix: {totals['repeated'] / totals['bytes']:.1%}")
    for step, held in reader.heap_bytes.items():
        print(f"Python's heap at step {step:,}: {held / 1e6:.1f} MB")
    for kind in ("key words", "paraphrase"):
        print(f"Found by {kind}: {totals[kind]} of {len(FACTS)}")


async def huge_text(path: Path, source: str) -> None:
    text, longest_seconds = "x" * 100_000_000, 0.0

    async def dump() -> str:
        """Return the text."""
        return text

    def reply(request: ModelRequest) -> object:
        return call("dump") if request.messages[-1].text == "dump" else "done"

    async with Runtime(Agent(FunctionModel(reply), tools=[dump]), store=path) as runtime:
        await runtime.run("Warm up.")
        tracemalloc.start()
        huge = asyncio.create_task(runtime.run(text if source == "message" else "dump"))
        while not huge.done():
            began = time.perf_counter()
            await runtime.run("Hello.")
            longest_seconds = max(longest_seconds, time.perf_counter() - began)
        await huge
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(
        f"A {source} of 100 MB: {peak_bytes / 1e6:.1f} MB more memory, and the slowest run beside it took "
        f"{longest_seconds * 1e3:.0f} ms"
    )


def real_count(path: str) -> Count:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path).compile()
    return lru_cache(256)(lambda text: len(tokenizer.encode(text).ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000, help="300 or more")
    parser.add_argument("--semantic", action="store_true", help="needs the `embeddings` extra")
    parser.add_argument("--tokenizer", help="a tokenizer.json; needs the `embeddings` extra")
    parser.add_argument("--trace", action="store_true", help="measure the heap, which is slower")
    parser.add_argument("--no-bytes", action="store_true", help="leave out the wire format and its cache")
    parser.add_argument(
        "--huge", action="store_true", help="measure a result and a message of 100 MB instead"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.huge:
            for source in ("result", "message"):
                asyncio.run(huge_text(Path(folder) / f"{source}.db", source))
            return
        real = real_count(options.tokenizer) if options.tokenizer else None
        if options.trace:
            tracemalloc.start()
        reader = Reader(options.steps, real, encodes=not options.no_bytes)
        asyncio.run(long_thread(Path(folder) / "store.db", reader, options.semantic))


if __name__ == "__main__":
    main()
