"""Owners with budgets, caps and a schedule, and the provider's bill for what they use."""

import asyncio

from stepwell import Limits, RunRequest
from tests.simulator.evidence import MIDNIGHT, Allowance, Owners, Ticks

_WITH_DEFAULT = "blue"
"""This owner has no budget of their own."""
_OWNERS = ("red", _WITH_DEFAULT)
_TOKENS = (500, 1500, 3000, 5000, 8000, 12_000)
_PLENTY = 10**9
TOKENS_A_DOLLAR = 2000
_DAY_SECONDS = 86_400
_CRONS = (
    ({"cron": "* * * * *"}, 60),
    ({"cron": "@daily"}, _DAY_SECONDS),
    ({"cron": "0 1 * * *", "timezone": "Europe/Oslo"}, _DAY_SECONDS),
    ({"cron": "30 5 1 * *", "timezone": "Asia/Kolkata"}, 28 * _DAY_SECONDS),
)
"""Each has a tick at `MIDNIGHT`, and the next one this many seconds later."""


def setup(dice):
    if not dice.roll("owners"):
        return None
    return Owners(
        per=dice.choice((None, "day", "month")),
        max_tokens=dice.choice((None, 300, 300, 1500, 1500)),
        concurrency=dice.choice((1, 1, 2)) if dice.roll("cap on concurrency") else None,
        backlog=dice.choice((2, 4)) if dice.roll("cap on backlog") else None,
        follow_ups=dice.roll("follow-ups"),
        seconds_to_midnight=round(dice.uniform(1.5, 6), 3) if dice.roll("midnight") else None,
    )


def reply_tokens(dice, request):
    """Some replies use all that they may, so that a reservation has little to spare."""
    return min(dice.choice((10, 300, 1500)), request.settings.max_tokens or 1500)


async def open_accounts(process):
    """This comes before any run, since a call that began before its budget was set reserves nothing."""
    world, runtime = process.world, process.runtime
    given = world.evidence.setup.owners
    for owner in _OWNERS:
        await _set_budget(process, owner, world.dice.choice(_TOKENS))
    await runtime.set_caps(None, concurrency=given.concurrency, backlog=given.backlog)
    world.evidence.backlog_cap = given.backlog
    for offset in (-0.002, 0.002) if given.seconds_to_midnight else ():
        world.loop.call_at(given.seconds_to_midnight + offset, _note_midnight, world)
    if world.dice.roll("schedule"):
        is_cron, every = (
            given.seconds_to_midnight and world.dice.roll("cron"),
            world.dice.choice((0.7, 1.5, 3.0)),
        )
        times, every = world.dice.choice(_CRONS) if is_cron else ({"every": every}, every)
        schedule = await runtime.schedule(
            "pulse",
            **times,
            agent="main",
            input="It is time.",
            owner="red",
            missed="all",
            overlap=world.dice.choice(("wait", "allow")),
            **world.dice.choice(({}, {"thread": "t0"})),
        )
        world.evidence.ticks = Ticks(MIDNIGHT if is_cron else schedule.next_at, every)


def _note_midnight(world):
    world.evidence.midnight.append(world.evidence.tick())
    held = world.disk.rows("SELECT id FROM threads WHERE status = 'running' OR holder IS NOT NULL")
    world.evidence.held_at_midnight += [thread for (thread,) in held]


async def _set_budget(process, owner, tokens):
    evidence = process.world.evidence
    limits = Limits(cost=tokens / TOKENS_A_DOLLAR) if evidence.setup.priced else Limits(tokens=tokens)
    process.world.say(f"gives {owner} a budget of {tokens} tokens")
    evidence.allowances.append(allowance := Allowance(owner, tokens, evidence.tick()))
    named = None if owner == _WITH_DEFAULT else owner
    await process.runtime.set_budget(named, limits, per=evidence.setup.owners.per)
    allowance.confirmed_at = evidence.tick()


async def change_budget(process):
    """It is mostly raised, and the run that it stopped is then continued."""
    world = process.world
    owner = world.dice.choice(_OWNERS)
    before = [each.tokens for each in world.evidence.allowances if each.owner == owner][-1]
    await _set_budget(process, owner, before + world.dice.choice((*_TOKENS[:4], -before // 2)))
    for run in _stopped_runs(world, owner)[:1]:
        await _continue(process, *run)


def _stopped_runs(world, owner):
    """The id and agent of each that is the last run of a tree, and was not taken back."""
    stopped = []
    for (thread,) in world.disk.rows("SELECT id FROM threads WHERE owner = ? AND parent IS NULL", owner):
        journal = world.disk.journal(thread)
        for ended in (x for x in journal.by_kind["run_ended"] if x["run_id"] == journal.run):
            if ended["reason"] == "budget_limit" and journal.run not in journal.dropped_runs():
                stopped.append((journal.run, journal.by_kind["run_started"][-1]["agent"]))
    return stopped


async def _continue(process, run_id, agent):
    return await process.runtime.submit(RunRequest(continue_run_id=run_id, agent_id=agent))


async def stop_ticking(process):
    if process.world.evidence.ticks.every == 60:  # So that it ticks more than once.
        await asyncio.sleep(130)
    await process.runtime.pause_schedule("pulse", owner="red")
    [schedule] = await process.runtime.schedules()
    process.world.evidence.ticks.next_at = schedule.next_at


async def spend_the_last_token(process):
    """With so little room, any reservation that was left behind would keep the run waiting for ever."""
    evidence = process.world.evidence
    evidence.backlog_cap = None
    await process.runtime.set_caps(None, concurrency=evidence.setup.owners.concurrency)
    for owner in _OWNERS:
        asked_at, spent = evidence.tick(), (await process.runtime.budget(owner)).spent_tokens
        evidence.spends.append((owner, spent, asked_at))
        await _set_budget(process, owner, spent + 1)
        await process.runtime.submit("One more thing.", owner=owner, agent_id="main")


async def continue_all(process):
    world = process.world
    for owner in _OWNERS:
        await _set_budget(process, owner, _PLENTY)
        for run_id, agent in _stopped_runs(world, owner):
            world.evidence.continued[run_id] = await _continue(process, run_id, agent)


async def read_usage(process):
    """With owners, it is read again after every thread is pruned."""
    world, runtime = process.world, process.runtime

    async def by_owner():
        return {x.owner: (x.usage.total_tokens, x.usage.cost or 0) for x in await runtime.usage_by("owner")}

    world.evidence.usage["at the end"] = await by_owner()
    if world.evidence.setup.owners:
        with world.disk.undone_afterwards():
            world.dice.counts["thread is pruned"] += len(await runtime.prune(0))
            world.evidence.usage["after pruning"] = await by_owner()
