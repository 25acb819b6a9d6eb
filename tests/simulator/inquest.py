"""Gathers the last of the evidence, once the faults have stopped."""

import json

import msgspec

from stepwell.kernel.core.slices import Slices
from stepwell.kernel.format.codec import decode
from stepwell.kernel.machine import Kernel
from stepwell.kernel.records import Record
from stepwell.runtime.drive.journal import from_snapshot
from stepwell.stores.sql import page_blocks
from tests.simulator import owners


def work_left(world, *, waiting_counts):
    """What has yet to finish. Without `waiting_counts`, only what needs neither a person nor a timer."""
    rows = world.disk.rows
    left = [f"{thread} is running" for (thread,) in rows("SELECT id FROM threads WHERE status = 'running'")]
    left += [f"there is mail: {body}" for (body,) in rows("SELECT body FROM mail")]
    for process in world.processes:
        left += [f"a caller in {process.name} is waiting" for task in process.errands if not task.done()]
        left += [] if process.is_open else [f"{process.name} has not stopped"]
    for entry in world.evidence.ledger:
        if entry.outcome is None and not entry.process.loop.dead:
            left.append(f"{entry.call} is running")
    if waiting_counts:
        unsettled = "status = 'waiting' OR holder IS NOT NULL OR wake_at IS NOT NULL"
        left += [f"{row}" for row in rows(f"SELECT id, holder, standing FROM threads WHERE {unsettled}")]
        open_runs = "SELECT id, status FROM runs WHERE NOT ended_seq AND joined IS NULL"
        left += [f"run {run} is {status}" for run, status in rows(open_runs)]
    return left


def resources_held(world):
    """With no work left but waiting, there should be none."""
    rows = world.disk.rows
    held = [f"{thread} has a holder" for (thread,) in rows("SELECT id FROM threads WHERE holder IS NOT NULL")]
    for process in world.processes:
        for task in process.loop.tasks:
            if not task.done() and task not in process.own_tasks:
                held.append(f"{process.name} has the task {task.get_coro().__qualname__}")
        for timer in world.scheduler.timers_of(process.loop):
            # A process with no worker sleeps through a timer of up to a minute, by design.
            if not (process.role == "caller" and timer.callback.__name__ == "wake"):
                held.append(f"{process.name} has a timer for {timer.callback.__qualname__}")
    return held


async def question(process, people):
    """Ask the public API for its last word on everything."""
    world, runtime, evidence = process.world, process.runtime, process.world.evidence
    evidence.verify_problems = await runtime.verify()
    for thread in world.disk.threads():
        evidence.conversations[thread] = (await runtime.snapshot(thread)).messages
        journal = world.disk.journal(thread)
        first = journal.by_kind["files_set"][:1] if journal.by_kind["thread_forked"] else []
        has_files = journal.by_kind["files_set"] or journal.by_kind["files_changed"]
        for record in (*first, journal.records[-1]) if has_files else ():
            files = await runtime.files(thread, record["cursor"])
            evidence.workspaces[thread, record["seq"]] = set(files.paths)
    for run_id in dict.fromkeys(result.run_id for result in evidence.results):
        if world.disk.rows("SELECT 1 FROM runs WHERE id = ?", run_id):
            evidence.final_results[run_id] = await runtime.result(run_id)
    for reader in evidence.readers:
        await people.follow(process, reader, follow=False)
    world.disk.full_until = 0.0
    await owners.read_usage(process)
    if evidence.setup.rewinds:  # A search indexes anew the threads in which something was taken back.
        await runtime.threads(search="nothing")
    for fork, source in evidence.forks.items():
        with world.disk.undone_afterwards():  # The other checkers need the source.
            await runtime.delete(source)
            evidence.orphaned_chunks[fork] = _chunks(world)


def read_tables(world):
    """The rows themselves, and not what the store says of them."""
    rows, evidence, parts = world.disk.rows, world.evidence, {}
    spaces = "JOIN spaces ON spaces.key = space"
    for *place, key, body in rows(
        f"SELECT name, turn, part, pages.key, body FROM pages {spaces} ORDER BY piece"
    ):
        [page] = page_blocks.unpack(world.disk.database.connection, [(key, body)])
        parts[*place] = parts.get(tuple(place), "") + json.loads(page)["text"]
    for (thread, _, _), text in parts.items():
        evidence.archives.setdefault(thread, []).append(text)
    for scope, name, body in rows(f"SELECT spaces.name, memories.name, body FROM memories {spaces}"):
        evidence.memories[scope, name] = json.loads(body)["content"]
    for thread, seq, hashes in rows(
        "SELECT id, seq, terms FROM threads t "
        "LEFT JOIN (SELECT * FROM said UNION ALL SELECT * FROM said_new) "
        "ON thread = t.key WHERE parent IS NULL AND stale_seq IS NULL"
    ):
        by_seq = evidence.said.setdefault(thread, {})
        by_seq[seq] = by_seq.get(seq, b"") + (hashes or b"")
    evidence.chunks = _chunks(world)
    evidence.owners = {thread: world.disk.owner_of(thread) for thread in world.disk.threads()}
    evidence.asides = world.disk.asides()
    evidence.scopes |= {copy: evidence.scopes[thread] for copy, thread in evidence.asides.items()}
    if evidence.setup.stream_rules:
        evidence.stored_bytes = world.disk.database.connection.serialize()


def _chunks(world):
    chunks = {}
    for thread, ref, number, body in world.disk.rows(
        "SELECT id, ref, number, body FROM chunks JOIN spools USING (thread, ref) "
        "JOIN threads ON threads.key = thread WHERE sweep_at IS NULL"
    ):
        chunks.setdefault((thread, ref), {})[number] = body.decode()
    return chunks


def compare_states(world):
    """A snapshot is a process's live state, written down. Restore the same point from the journal alone."""
    kernels = {}
    for thread, snapshot in world.disk.snapshots:
        live, state = from_snapshot(snapshot), kernels.get(thread)
        if live is None:
            world.evidence.errors.append(f"A snapshot of {thread} cannot be read.")
            continue
        state = state if state and state.seq <= live.seq else None
        bodies = world.disk.journal(thread).bodies[state.seq if state else 0 : live.seq]
        state = kernels[thread] = Kernel.restore([decode(body, Record) for body in bodies], state).state
        if state != live:
            plain = [
                msgspec.to_builtins(each, order="deterministic", enc_hook=Slices.to_builtin)
                for each in (live, state)
            ]
            world.evidence.states.append((f"{thread} at record {live.seq}", *plain))
