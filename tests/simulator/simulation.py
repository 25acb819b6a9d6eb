"""One seed: a storm, then a calm in which everything must finish, then the checkers."""

import asyncio
import logging
import signal
import traceback
import zlib
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from unittest.mock import AsyncMock, patch

from stepwell import StepwellError
from stepwell.api.functions.signature import Signature
from stepwell.api.output import OutputType
from stepwell.errors import OwnerBusy
from stepwell.memory import spool
from stepwell.runtime.drive import late_results
from stepwell.runtime.maintenance import workspaces
from stepwell.runtime.performers import user_code
from stepwell.runtime.schedules import ticking
from stepwell.runtime.telemetry import registry
from stepwell.workspace.versions import repository
from tests.simulator import agents, checkers, inquest, mixes, model, nemesis, owners
from tests.simulator.disk import InjectedStoreError
from tests.simulator.evidence import SECRET
from tests.simulator.people import People
from tests.simulator.world import Injected, World

PATIENCE_SECONDS = 20_000
"""Of virtual time, for the calm. The longest timer in a seed is some minutes."""
MAX_CPU_SECONDS = 20
CHUNK_CHARACTERS = 20_000
"""So that a text of several chunks is cheap."""
_THEMES_OF_WAITING = ("consent", "standing approvals", "guards")
"""These, like a tree, get a longer storm."""
_signature, _output_type = lru_cache(64)(Signature), lru_cache(64)(OutputType)
"""Every release of every seed has the same few schemas, and making one takes milliseconds."""


@dataclass
class Report:
    seed: int
    violations: list[tuple[str, str]]
    """The checker's name, and what it found."""
    counts: Counter
    edges: set[tuple[str, str]]
    fingerprint: int
    """Of everything that was stored."""

    def __str__(self):
        found = "".join(f"\n  {checker}: {text}" for checker, text in self.violations[:5])
        return f"Seed {self.seed} failed. Replay it: python -m tests.simulator --seed {self.seed}{found}"


def simulate(seed, verbose=False):
    world = World(seed, verbose)
    evidence = world.evidence
    snapshot_records = world.dice.choice((1, 15)) if world.dice.roll("frequent snapshots") else 1000
    with (
        _watching_the_log(world),
        _watchdog(),
        model.told_its_run(),
        _looking_for_ticks(world),
        patch("stepwell.runtime.drive.journal.SNAPSHOT_RECORDS", snapshot_records),
        patch("stepwell.api.tool.Signature", _signature),
        patch("stepwell.api.agent.OutputType", _output_type),
        patch.object(late_results, "_carried", set()),
        patch.dict(registry.runtimes),  # A runtime that is killed never takes itself off this list.
        patch.object(late_results, "hand_over", lambda parcel: None),  # Only the end of a seed ends a loop.
        patch.object(workspaces, "keep_sweeping", AsyncMock()),  # It would read the real disk, on a thread.
        patch.object(user_code, "in_thread", _in_turn),
        patch.object(spool, "CHUNK_CHARACTERS", CHUNK_CHARACTERS),
        patch.object(repository, "_CACHED_TREES", 0),  # A process shares nothing with the others.
    ):
        try:
            _play(world)
            return _judge(seed, world)
        except Exception:
            evidence.errors.append(traceback.format_exc())
            return Report(seed, [("simulator", text) for text in evidence.errors], Counter(), set(), 0)
        finally:
            world.is_over = True
            world.dice.calm()
            world.scheduler.close()


def _play(world):
    story = world.loop.create_task(_story(world))
    world.scheduler.run(story)
    if story.done():
        story.result()
    else:
        world.evidence.unfinished.append(f"a busy loop, at {world.scheduler.now:.3f} s")


async def _story(world):
    people = world.people = People(world)
    world.on_boundary = partial(nemesis.ambush, people)
    world.say(f"Theme: {world.dice.theme}")
    world.evidence.has_handlers = world.dice.roll("handlers")
    world.agent_names += ["other"] if world.dice.roll("second agent") else []
    world.evidence.setup = agents.setup(world.dice)
    if world.evidence.setup.team:
        world.agent_names = ["main", "other", "flow"]
    agents.release(world)
    world.dice.leave_the_family()
    world.say(world.evidence.setup)
    if world.evidence.setup.owners:
        await _open_accounts(world)
    workers = 0 if world.dice.roll("no worker at first") else 1 + world.dice.roll("second worker")
    for role in ["caller", "clerk"] + ["worker"] * workers:
        world.start(role)
    await _storm(world, people)
    await _calm(world, people)
    for errand in (owners.spend_the_last_token, owners.continue_all) if world.evidence.setup.owners else ():
        if not world.evidence.unfinished:
            await _in_a_process(world, errand)
            await _finish(world, people)
    if not world.evidence.unfinished:
        await _in_a_process(world, inquest.question, people)


async def _in_a_process(world, errand, *arguments):
    process = max(world.serving(), key=lambda each: each.has_every_agent)
    task = process.loop.create_task(errand(process, *arguments))
    await _until(world, task.done)
    task.result()


async def _open_accounts(world):
    with world.dice.without_faults():
        clerk = world.start("clerk")
        await _until(world, world.serving)
        await _in_a_process(world, owners.open_accounts)
        clerk.kill()


async def _storm(world, people):
    dice = world.dice
    errands = dice.randint(2, 9)
    is_long = world.evidence.setup.team or dice.theme in _THEMES_OF_WAITING
    for turn in range(errands * 2 + (12 if is_long else 4)):
        await asyncio.sleep(dice.seconds(3))
        if turn == 0 or (turn < errands * 2 and dice.random() < 0.5):
            people.act()
        if _has_open_items(world) and dice.random() < 0.6:
            people.start(people.decide)
        people.reconnect()
        people.ring()
        await asyncio.sleep(dice.seconds(1))
        nemesis.strike(world)


async def _calm(world, people):
    world.say("The faults stop.")
    world.is_calm, evidence = True, world.evidence
    world.dice.calm()
    await asyncio.sleep(2)  # Every restart is due by then.
    if not any(process.role == "worker" and process.has_every_agent for process in world.serving()):
        world.start("worker")
    if evidence.setup.owners:
        await _until(world, lambda: _is_store_up(world))
    if evidence.ticks:
        await _in_a_process(world, owners.stop_ticking)

    if await _until(world, lambda: not inquest.work_left(world, waiting_counts=False)):
        await _until(world, lambda: not inquest.resources_held(world), patience_seconds=20)
        if not inquest.work_left(world, waiting_counts=False):
            evidence.held_while_waiting = inquest.resources_held(world)
    await _finish(world, people)


def _is_store_up(world):
    is_reachable = world.serving() and not any(process.outage for process in world.processes)
    return is_reachable and world.scheduler.now > world.disk.full_until


async def _finish(world, people):
    def is_finished():
        if _has_open_items(world):
            people.start(people.decide)
        people.ring()
        return not inquest.work_left(world, waiting_counts=True)

    if not await _until(world, is_finished):
        world.evidence.unfinished = inquest.work_left(world, waiting_counts=True)


def _has_open_items(world):
    return world.disk.rows("SELECT 1 FROM pending WHERE closed IS NULL LIMIT 1")


async def _until(world, is_met, patience_seconds=PATIENCE_SECONDS):
    started = world.scheduler.now
    while not is_met():
        waited_seconds = world.scheduler.now - started
        if waited_seconds > patience_seconds:
            return False
        await asyncio.sleep(0.25 + waited_seconds / 3)
    return True


def _judge(seed, world):
    evidence = world.evidence
    evidence.journals = {thread: world.disk.journal(thread) for thread in world.disk.threads()}
    inquest.read_tables(world)
    inquest.compare_states(world)
    for loop in world.scheduler.loops:
        for error in loop.unheard_errors():
            # A process may die before it has heard an error that was meant for one of its callers.
            if not (loop.dead and isinstance(error, StepwellError)):
                evidence.errors.append("A task died: " + "".join(traceback.format_exception(error, limit=-4)))
    counts, edges, fingerprint = world.dice.counts, set(), 0
    for journal in evidence.journals.values():
        fingerprint = zlib.crc32("".join(journal.bodies).encode(), fingerprint)
        state = None
        for record in journal.records:
            counts[_label(record)] += 1
            counts.update(f"node: {node['kind']}" for node in record.get("nodes", ()) if type(node) is dict)
            for entered in record.get("states", ()):
                edges.add((state, entered))
                state = entered
    counts.update({name: sum(found(evidence)) for name, (found, _) in mixes.MIXES.items()})
    return Report(seed, checkers.check(evidence), counts, edges, fingerprint)


def _label(record):
    detail = {
        "run_ended": record.get("reason"),
        "call_ended": record.get("status"),
        "node_ended": record.get("status"),
        "milestone_judged": record.get("passed") and record.get("verifier"),
        "pending_closed": record.get("how"),
        "trimmed": record.get("stage"),
        "compacted": record.get("stage"),
        "stream_rule_fired": record.get("match", {}).get("action"),
        "pending_opened": record.get("item", {}).get("about") or record.get("item", {}).get("kind"),
        "undo_step_added": record.get("settles") and "settles",
    }.get(record["kind"])
    return f"record {record['kind']}" + (f": {detail}" if detail else "")


class _LogWatcher(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        error, text = record.exc_info[1] if record.exc_info else None, record.getMessage()
        self._world.say(f"{record.levelname}: {text}")
        # With redaction, an error is logged as text alone.
        as_text = self.format(record) if self._world.evidence.setup.redacts else ""
        if SECRET in as_text:
            self._world.evidence.secrets_seen.append("the log")
        injected = any(isinstance(x, Injected | InjectedStoreError) for x in (error, *record.args))
        injected |= "world.Injected: " in as_text or "InjectedStoreError: " in as_text
        injected |= "raised Injected" in text  # With stream rules, no traceback is logged.
        injected |= any(isinstance(x, OwnerBusy) for x in record.args)  # A tick met the cap on the backlog.
        injected |= "could not start its run" in text and "redacts" in text  # Another worker will.
        injected |= "verifier" in text and (isinstance(error, TimeoutError) or "TimeoutError" in as_text)
        if record.levelno >= logging.ERROR and not injected and "returned what cannot be stored" not in text:
            trace = "".join(traceback.format_exception(error, limit=-4)) if error else ""
            self._world.evidence.errors.append(f"{text}\n{trace}".strip())


@contextmanager
def _watching_the_log(world):
    log = logging.getLogger("stepwell")
    with patch.object(log, "handlers", [_LogWatcher(world)]), patch.object(log, "propagate", False):
        yield


def _looking_for_ticks(world):
    """With no schedule, a worker's looks for one would only use up steps and rolls of the dice."""
    start_due = ticking.start_due

    async def look(host):
        return bool(world.evidence.ticks) and await start_due(host)

    return patch.object(ticking, "start_due", look)


@contextmanager
def _watchdog():
    """Counting steps does not stop a loop inside one step. This does, so that its seed is still told."""

    def bark(*_):
        raise TimeoutError(f"The seed has used {MAX_CPU_SECONDS} s of CPU, so this is an endless loop.")

    if not hasattr(signal, "SIGVTALRM"):  # Windows.
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, bark)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


async def _in_turn(function):
    """A result with files is read on a thread, whose real timing would make a seed go several ways."""
    return function()
