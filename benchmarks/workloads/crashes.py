"""What each runtime does after SIGKILL inside a payment. A ledger outside the store counts the effects."""

import asyncio
import shutil
import signal
from pathlib import Path

from benchmarks.harness.plan import Plan, Target, new_folder
from benchmarks.harness.processes import Ended, call
from benchmarks.harness.results import Rows, Sample, label, table
from benchmarks.subjects.script import ANSWER, PROMPT, open_subject, script

ALONE, WITH_SIBLING = [["lookup"], ["pay"]], [["notify", "pay"]]
CASES = {"resumed": "Resumed", "sibling": "With a finished sibling, resumed", "message": "Sent a new message"}
_PATIENCE_SECONDS = 30


async def phase(subject: str, store: str, turns: list[list[str]], verb: str) -> Sample:
    script.turns, script.ledger = turns, Path(store) / "ledger"
    script.dies_in_payment, script.audits = verb == "die", verb == "message"
    opened = await open_subject(subject, store)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            prompt = "Hello again." if verb == "message" else PROMPT
            outcome = await (opened.resume("t") if verb == "resume" else opened.run("t", prompt))
    except Exception as error:
        outcome = f"raised {type(error).__name__}"
    effects = script.ledger.read_text().split()
    counts = {name: effects.count(name) for name in ("pay", "notify")}
    return {"outcome": str(outcome)[:100], "unanswered": len(script.unanswered), **counts}


async def _observe(subject: str) -> Sample:
    async def enter(store: str, turns: list[list[str]], verb: str) -> Sample:
        return await call(
            "workloads.crashes:phase", subject, subject=subject, store=store, turns=turns, verb=verb
        )

    async def kill(store: str, turns: list[list[str]]) -> None:
        try:
            await enter(store, turns, "die")
        except Ended as end:
            if end.status == -signal.SIGKILL:
                return
        raise RuntimeError(f"{subject} never reached the payment.")

    with new_folder() as alone, new_folder() as copy, new_folder() as sibling:
        await asyncio.gather(kill(alone, ALONE), kill(sibling, WITH_SIBLING))
        shutil.copytree(alone, copy, dirs_exist_ok=True)
        ends = (
            enter(alone, ALONE, "resume"),
            enter(sibling, WITH_SIBLING, "resume"),
            enter(copy, ALONE, "message"),
        )
        return dict(zip(CASES, await asyncio.gather(*ends), strict=True))


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _describe(end: Sample) -> str:
    parts = [f"pays {_times(end['pay'])}"]
    parts += [f"notifies {_times(end['notify'])}"] if end["notify"] else []
    parts += ["sends the model a call with no result"] if end["unanswered"] else []
    return ", ".join([*parts, "completes" if end["outcome"] == ANSWER else f"`{end['outcome']}`"])


class Crash:
    async def measure(self, plan: Plan) -> Rows:
        return {subject: [await _observe(subject)] for subject in plan.runtimes}

    def table(self, rows: Rows) -> str:
        lines = ([label(subject), *(_describe(x[case]) for case in CASES)] for subject, (x,) in rows.items())
        return table(["Runtime", *CASES.values()], lines)

    def targets(self, rows: Rows) -> list[Target]:
        if "stepwell" not in rows:
            return []
        most = max(end["pay"] for end in rows["stepwell"][0].values())
        return [Target("Killed inside a payment", "pays once", f"pays {_times(most)}", most == 1)]
