"""The processes of a storm. Each is forked, and tells the storm what it does through a pipe."""

import asyncio
import json
import os
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stepwell import Runtime
from stepwell.api.tool import running_call
from stepwell.stores import store_at
from stepwell.workspace import Bubblewrap, settling
from stepwell.workspace.folders import watching
from stepwell.workspace.transaction import Transaction
from tests.file_kills import audit, jobs
from tests.file_kills.jobs import Job
from tests.support.workspaces import coder, do, fill, script, sh, worker, write

PARTWAY = "in a command, between two of its writes"


@dataclass(frozen=True)
class Setting:
    folder: Path
    store: str
    seed: int
    marker: str
    open_jobs: int
    keeps_source: bool

    def agent(self, sandbox=None):
        return coder(self.folder / "source", subagents=[worker()], sandbox=sandbox or Bubblewrap())


def tell(pipe: int, event: str, thread: str = "", detail: object = None) -> None:
    os.write(pipe, json.dumps([event, thread, detail]).encode() + b"\n")


class _Reporter:
    """Wraps the steps of a call, so that the storm knows where each thread is when its worker dies."""

    def __init__(self, pipe: int, store):
        self._tell = partial(tell, pipe)
        self._claim, self._commit, self._sandbox = store.claim, store.commit, Bubblewrap()
        store.claim, store.commit = self.claim, self.commit
        settle, in_a_folder = settling.settle, Transaction.in_a_folder

        async def settling_files(store, thread, nonce, settings, action):
            self._tell("at", thread, "merging" if action.versions.current else "reading the source")
            return await settle(store, thread, nonce, settings, action)

        async def preparing(*arguments):
            self._call_is_at("preparing a folder")
            return await in_a_folder(*arguments)

        settling.settle, Transaction.in_a_folder = settling_files, preparing

    def _call_is_at(self, place: str) -> None:
        if running := running_call.get(None):
            self._tell("at", running[0].thread, place)

    async def claim(self, thread, holder):
        if claim := await self._claim(thread, holder):
            self._tell("claimed", thread, claim.crashed)
        return claim

    async def commit(self, batch):
        if batch.deposit:
            self._call_is_at("storing a version")
        released = await self._commit(batch)
        if batch.deposit:
            self._call_is_at("after a version was stored, before its result")
        if append := batch.append:
            kinds = {json.loads(entry.body)["kind"] for entry in append.entries}
            if kinds & {"model_replied", "call_ended"}:
                self._tell("progress", append.thread)
            if kinds & {"call_started", "call_ended", "files_set"}:
                place = "after an intent, before any change" if "call_started" in kinds else "between calls"
                self._tell("at", append.thread, place)
            if released:
                self._tell("released", append.thread)
        return released

    is_confined = True

    async def run(self, command, on_output):
        thread, output = running_call.get()[0].thread, bytearray()

        def note(data):
            output.extend(data)
            is_done = jobs.WROTE_ALL.encode() in output
            self._tell("at", thread, "in a command, after its last write" if is_done else PARTWAY)
            on_output(data)

        self._tell("at", thread, "starting a command")
        try:
            return await self._sandbox.run(command, note)
        finally:
            self._tell("at", thread, "finding what a command changed")


async def warm_up(setting: Setting) -> None:
    """One run before the forks, so that no worker pays for imports, schemas or the sandbox's probe."""
    os.environ["STEPWELL_CACHE"] = str(setting.folder / "caches" / "warm-up")
    async with Runtime(coder(subagents=[worker()]), store=":memory:") as runtime:
        await do(runtime, write("warm", "up"), ["worker", {"task": script(sh("rm warm"))}])


async def work(setting: Setting, pipe: int, cache: Path, scans: bool) -> None:
    os.environ["STEPWELL_CACHE"] = str(cache)
    if scans:
        watching.MAX_WATCHES = 0
    store = store_at(setting.store)
    async with Runtime(setting.agent(_Reporter(pipe, store)), store=store) as runtime:
        await runtime.work(concurrency=2)


async def feed(setting: Setting, pipe: int, calm) -> None:
    """Keep the workers in work until the storm is over, and then audit the store. It is never killed."""
    source, sent, waiting = fill(setting.folder / "source", jobs.SOURCE), [], set()
    async with Runtime(setting.agent(), store=setting.store) as runtime:
        await runtime.run("Start.", thread="origin")
        if not setting.keeps_source:
            shutil.rmtree(source)
        tell(pipe, "ready")
        while (waiting or not calm[0]) and not await runtime.pending():
            while len(waiting) < setting.open_jobs and not calm[0]:
                sent.append(job := Job.draw(f"j{len(sent)}", setting.seed, setting.marker))
                if not setting.keeps_source:
                    await runtime.fork("origin", new_thread=job.name)
                waiting.add(await runtime.submit(job.message, thread=job.name))
            await asyncio.sleep(0.5)
            waiting -= {run for run in waiting if (await runtime.runs(id=run))[0].ended_seq}
        figures, problems = Counter(), await runtime.verify()
        for job in sent:
            figures.update({"runs": 1, "lines that must be there once": job.lines})
            problems += await audit.problems(runtime, job, figures)
            tell(pipe, "progress", job.name)
    tell(pipe, "audited", detail=[figures, problems])
