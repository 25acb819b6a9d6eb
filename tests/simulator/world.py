"""The machine: its processes, its disk, and how they die."""

import asyncio
from contextvars import Context, ContextVar

from stepwell import Runtime
from stepwell.stores.sqlite.presence import Presence
from tests.simulator.dice import Dice
from tests.simulator.disk import Disk, Outage, ProcessStore
from tests.simulator.evidence import Evidence
from tests.simulator.loop import MAX_STEPS, Loop, Scheduler

MAX_CRASHES = 12
"""In one seed. With more, little else would get to happen."""
SILENCE_SECONDS = 0.6
"""Until a process that is cut off counts as dead. The answer to a slow commit takes less."""


sender = ContextVar("sender", default=None)
"""Each caller that sends a message sets this to its mark."""


class Injected(Exception):
    """Raised by simulated user code, so it is expected in the log."""


def here():
    """The process that is running now."""
    return asyncio.get_running_loop().owner


def stored_thread(ctx):
    """In an aside, `ctx.thread` names the busy thread and not the copy that the run is on."""
    return here().world.disk.thread_of(ctx.run_id) if ctx._request._aside_of else ctx.thread


class World:
    def __init__(self, seed, verbose):
        self.verbose, self.is_calm, self.is_over = verbose, False, False
        self.scheduler, self.dice, self.evidence = Scheduler(), Dice(seed), Evidence()
        self.loop = Loop(self.scheduler)
        """Of everything outside the machine. It never dies."""
        self.disk, self.presence = Disk(self), Presence()
        self.processes, self.releases = [], []
        self.agent_names, self.on_boundary, self.people = ["main"], None, None
        self.letters = []
        """All mail that was sent."""
        self.habits = {}
        """What tools and models keep doing once they have begun, by operation or thread."""
        self._started, self._shown = 0, set()
        if verbose:
            self.dice.on_roll = lambda name: name.endswith("read is slow") or self.say(f"* {name}")

    def start(self, role):
        self._started += 1
        self.processes.append(process := Process(self, role, f"{role}{self._started}"))
        return process

    def restart(self, role):
        self.loop.call_later(self.dice.seconds(2), self.start, role)

    def crash(self, process):
        """Kill it, or the whole machine. Whatever was serving is started again."""
        power_cut = self.dice.roll("crash is a power cut")
        for victim in self.processes[:] if power_cut else [process]:
            self.evidence.crashes += 1
            if not victim.stopping.done():
                self.restart(victim.role)
            victim.kill()
        if power_cut:
            self.disk.lose_power()

    def serving(self):
        return [process for process in self.processes if process.is_open]

    async def spend_step(self):
        """Counts a use of the store, so that a loop that never yields is stopped too."""
        self.scheduler.steps += 1
        if self.is_over:
            raise asyncio.CancelledError
        if self.scheduler.steps > MAX_STEPS:
            await asyncio.Future()

    def say(self, text):
        if self.verbose and not self.is_over:
            process = getattr(asyncio._get_running_loop(), "owner", None)
            print(f"{self.scheduler.now:9.3f} {process.name if process else '':9} {text}")

    def show_new_records(self):
        for thread in self.disk.threads() if self.verbose else ():
            journal = self.disk.journal(thread)
            for record, body in zip(journal.records, journal.bodies, strict=True):
                if (place := (thread, record["cursor"])) not in self._shown:
                    self._shown.add(place)
                    self.say(f"    {thread} {record['cursor']} {body:.420}")


class Process:
    """A `worker` serves the store, a `caller` has agents but no worker, and a `clerk` has neither."""

    def __init__(self, world, role, name):
        self.world, self.role, self.name = world, role, name
        self.release, self.loop = world.releases[-1], Loop(world.scheduler, self)
        names = [] if role == "clerk" else world.agent_names
        if not world.is_calm and world.dice.random() < 0.2:
            names = names[:1]
        self.has_every_agent = names == world.agent_names
        self.agent_names, self.store = names, ProcessStore(self)
        self.runtime = Runtime(
            self.release.agents(names),
            store=self.store,
            grace_seconds=world.dice.choice((0.0, 0.5, 5.0)),
        )
        self.is_open, self.stopping = False, self.loop.create_future()
        self.write_failed_in_stop = self.was_taken_for_dead = False
        self.outage, self.silences = None, 0
        self.errands, self.inboxes = [], []
        self.own_tasks = [self.loop.create_task(self._live(), context=Context())]

    async def _live(self):
        async with self.runtime:
            self.world.say(f"starts, release {self.release.number}, agents {self.agent_names}")
            self.is_open = True
            self.world.scheduler.stir()
            if self.role == "worker":
                work = self.runtime.work(concurrency=self.world.dice.choice((1, 32, 32)))
                self.own_tasks.append(asyncio.create_task(work))
            await self.stopping
        query = "SELECT 1 FROM threads WHERE holder = ?"
        if self.write_failed_in_stop and self.world.disk.rows(query, self.store.holder):
            self.world.evidence.unrecorded_stops += 1
        # The program goes on for a while, so tools that would not stop may yet report.
        await asyncio.sleep(self.world.dice.choice((0, 0.5, 8)))
        self.kill()

    def stop(self):
        self.world.say(f"{self.name} is asked to stop")
        self.is_open = False
        self.stopping.set_result(None)

    def kill(self):
        self.world.say(f"{self.name} is gone")
        self.is_open, self.loop.dead = False, True
        self.world.processes.remove(self)
        self.world.presence.leave(self.store.holder)
        self.world.scheduler.stir()

    def cut_off(self):
        """As on Postgres: it cannot reach the store, and is soon taken for dead, but its tools run on."""
        world, seconds = self.world, SILENCE_SECONDS + self.world.dice.uniform(0.1, 4)
        self.outage = Outage(world.scheduler.now + seconds, hangs=world.dice.random() < 0.5)
        world.say(f"{self.name} is cut off: {self.outage}")
        world.evidence.crashes += 1
        world.evidence.cut_offs += 1
        self.loop.call_later(SILENCE_SECONDS, self._fall_silent)
        self.loop.call_later(seconds, self._rejoin)

    async def maybe_stand_still(self):
        """It is cut off in the middle of a call, for long enough that another may take the thread."""
        may_be = not self.outage and self.world.evidence.crashes < MAX_CRASHES
        if may_be and self.world.dice.roll("cut off in a call"):
            self.cut_off()
            await asyncio.sleep(SILENCE_SECONDS + self.world.dice.uniform(0.3, 3))

    def _fall_silent(self):
        self.world.say("is taken for dead")
        self.was_taken_for_dead, self.silences = True, self.silences + 1
        self.world.presence.leave(self.store.holder)
        self.world.scheduler.stir()

    def _rejoin(self):
        self.world.say("is back")
        self.outage = None
        self.world.presence.join(self.store.holder)
        self.world.scheduler.stir()

    async def boundary(self, crash):
        """A place to die, and the worst moment for anything else to happen."""
        if self.world.evidence.crashes < MAX_CRASHES and self.world.dice.roll(crash):
            await self.crash()
        self.world.on_boundary(self)

    async def crash(self):
        self.world.crash(self)
        await asyncio.Future()
