"""How much of the evidence for a question memory search finds, with and without a reranker.

The data is LoCoMo, from "Evaluating Very Long-Term Conversational Memory of LLM Agents" (Maharana et al.,
ACL 2024). It is not in this repository: give the path of `data/locomo10.zip`, from commit e76cdff of
https://github.com/snap-research/locomo.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import time
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from stepwell import CrossEncoder, Runtime
from stepwell.memory.embeddings_index import MAX_EMBEDDED_CHARACTERS, MAX_EMBEDDED_ROWS

LIMIT = 5
UNANSWERABLE_CATEGORY = 5


class Question(NamedTuple):
    scope: str
    text: str
    evidence: set[str]


async def store(runtime: Runtime, scope: str, conversation: dict[str, Any]) -> list[Question]:
    """Each turn becomes a record. Returns the questions that name some of those turns as their evidence."""
    turns = {
        turn["dia_id"]: f"{turn['speaker']}: {turn['text']}"
        for key, session in conversation.items()
        if re.fullmatch(r"session_\d+", key)
        for turn in session
    }
    for name, content in turns.items():
        await runtime.memory(scope).remember(name, content)
    # One search then embeds the whole scope, so that the timed searches embed only their queries.
    assert len(turns) < MAX_EMBEDDED_ROWS and sum(map(len, turns.values())) < MAX_EMBEDDED_CHARACTERS
    await runtime.memory(scope).recall("anything", semantic=True)
    return [
        Question(scope, asked["question"], evidence)
        for asked in conversation["qa"]
        if asked["category"] != UNANSWERABLE_CATEGORY and (evidence := turns.keys() & asked["evidence"])
    ]


async def measure(runtime: Runtime, label: str, questions: list[Question], **options: Any) -> list[float]:
    started, shares = time.process_time(), []
    for scope, text, evidence in questions:
        found = await runtime.memory(scope).recall(text, LIMIT, **options)
        shares.append(len(evidence & {memory.name for memory in found}) / len(evidence))
    cpu_ms = (time.process_time() - started) * 1000 / len(questions)
    print(f"{label:<32} recall@{LIMIT} {statistics.mean(shares):.3f}, {cpu_ms:.0f} ms of CPU for a search")
    return shares


async def run(data: Path, count: int, seed: int, reranker: CrossEncoder) -> None:
    async with Runtime(store=":memory:") as runtime:
        questions = []
        with zipfile.ZipFile(data) as archive:
            for name in sorted(name for name in archive.namelist() if name.endswith(".json")):
                questions += await store(runtime, name, json.loads(archive.read(name)))
        sample = random.Random(seed).sample(questions, min(count, len(questions)))
        print(f"{len(sample):,} of {len(questions):,} questions")
        for label, semantic in (("By words", False), ("By words and meaning", True)):
            plain = await measure(runtime, label, sample, semantic=semantic)
            reranked = await measure(runtime, "  reranked", sample, semantic=semantic, reranker=reranker)
            gains = [after - before for before, after in zip(plain, reranked, strict=True)]
            margin = 1.96 * statistics.stdev(gains) / len(gains) ** 0.5
            print(f"  The gain is {statistics.mean(gains):.3f}, give or take {margin:.3f} (95%).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", help="Another cross-encoder's repository or folder.")
    options = parser.parse_args()
    reranker = CrossEncoder(options.model) if options.model else CrossEncoder()
    asyncio.run(run(options.data, options.questions, options.seed, reranker))


if __name__ == "__main__":
    main()
