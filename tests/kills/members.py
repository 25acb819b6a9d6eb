"""The processes that share the store. Each runs until it is killed, or has no more to do."""

import asyncio
import itertools
import mmap
import os
import random
import signal
from dataclasses import dataclass
from pathlib import Path

from stepwell import Answer, Approve, Deny, Pending, Retry, Runtime
from stepwell.errors import AlreadyDecided
from stepwell.stores import store_at
from tests.kills import shop
from tests.kills.ledger import Ledger

JOBS_PER_THREAD = 3
BUSY_THREADS = 8
IDLE_SECONDS = 0.02


@dataclass
class Member:
    folder: Path
    ledger: Ledger
    number: int
    draw: random.Random
    calm: mmap.mmap
    """Its one byte is set when the killing is over."""

    @property
    def path(self) -> Path:
        return self.folder / "store.db"


async def worker(member: Member) -> None:
    # Half of the workers carry their own death: before or after the effect of one of their first calls.
    side, fatal_call = member.draw.choice(["before", "after", None, None]), member.draw.randint(1, 12)
    calls = itertools.count(1)

    def hazard(here: str) -> None:
        if here == side and next(calls) == fatal_call and not member.calm[0]:
            member.ledger.write("self-kill", side=side)
            os.kill(os.getpid(), signal.SIGKILL)

    store = store_at(member.path)
    claim = store.claim

    async def witnessed_claim(thread, holder):
        if taken := await claim(thread, holder):
            member.ledger.write("claim", thread=thread, epoch=taken.epoch, crashed=taken.crashed)
        return taken

    store.claim = witnessed_claim
    async with Runtime(shop.build(member.ledger, hazard), store=store) as runtime:
        await runtime.work(concurrency=3)


async def submitter(member: Member) -> None:
    """Starts with the first job that was not acknowledged, so that one may be sent twice."""
    ledger, seed = member.ledger, member.folder.joinpath("seed").read_text()
    first = len(ledger.find("submitted", by=member.number))
    async with Runtime(store=(store := store_at(member.path))) as runtime:
        await store.prepare()  # It may list before any worker has made the store.
        for count in itertools.count(first):
            while len(await runtime.threads(status="running")) >= BUSY_THREADS and not member.calm[0]:
                await asyncio.sleep(IDLE_SECONDS)
            if member.calm[0] and count > first:
                return
            job, thread = f"{seed}-{member.number}-{count}", f"t{member.number}-{count // JOBS_PER_THREAD}"
            on_busy = random.Random(job).choice(["queue", "steer"])
            ledger.write("submitting", job=job)
            run_id = await runtime.submit(
                f"job {job}", thread=thread, agent="shop", run_id_hint=job, on_busy=on_busy
            )
            ledger.write("submitted", by=member.number, job=job, thread=thread, run_id=run_id)


async def decider(member: Member) -> None:
    """A person who reads the ledger. Deciders race, and may disagree on an approval."""
    async with Runtime(store=(store := store_at(member.path))) as runtime:
        await store.prepare()
        while True:
            for item in await runtime.pending():
                await _decide(member, runtime, item)
            for thread in await runtime.threads(status="failed") if member.number == 0 else ():
                last = (await runtime.snapshot(thread.id)).latest_run
                if last.reason == "crash_loop":
                    await runtime.submit(thread=thread.id, continue_run_id=last.id)
            await asyncio.sleep(member.draw.uniform(0, 3 * IDLE_SECONDS))


async def _decide(member: Member, runtime: Runtime, item: Pending) -> None:
    ledger, ref, amount = member.ledger, item.arguments["ref"], None
    if item.kind == "approval":
        edit = Approve(item.id, {"ref": ref, "amount": 7})
        decision, amount = member.draw.choice([(Approve(item.id), 10), (edit, 7), (Deny(item.id), None)])
    elif item.kind == "question":
        decision = Answer(item.id, "That one.")
    else:
        decision = Answer(item.id, f"did {ref}") if ledger.find("effect", ref=ref) else Retry(item.id)
    facts = {"id": item.id, "ref": ref, "decision": type(decision).__name__, "amount": amount}
    ledger.write("deciding", **facts)
    try:
        await runtime.submit(thread=item.thread, decisions=[decision])
    except AlreadyDecided:
        ledger.write("outvoted", **facts)
    else:
        ledger.write("decided", **facts)


async def closer(member: Member) -> None:
    """Returns once no thread has anything left to do."""
    store = store_at(member.path)
    async with Runtime(store=store):
        for thread in {line["thread"] for line in member.ledger.find("submitted")}:
            while True:
                view = await store.view(thread)
                if (view.info.status, view.hold, view.details.wake_at) == ("completed", "free", None):
                    break
                await asyncio.sleep(IDLE_SECONDS)
