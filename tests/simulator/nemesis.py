"""Faults that come from outside, at a moment of their own."""

import json
from contextlib import suppress

from stepwell.stores.protocol import Batch, Conflict
from tests.simulator import agents
from tests.simulator.disk import InjectedStoreError
from tests.simulator.world import MAX_CRASHES

_MAX_AMBUSH_MESSAGES = 4
"""Each leads to more boundaries, so without a limit they would breed."""
_REPEATABLE_MAIL = ("tool_returned", "decided", "cancel", "add_messages", "tick", "child_reported")
"""A request is stored together with its run's row, so never twice. Notices have no identity."""


def strike(world):
    dice, serving = world.dice, world.serving()
    if not serving:
        return
    process = dice.choice(serving)
    if world.evidence.crashes < MAX_CRASHES and dice.roll("crash at any moment"):
        world.crash(process)
    elif _may_be_cut_off(process) and dice.roll("cut off"):
        process.cut_off()
    elif dice.roll("graceful stop"):
        _replace(world, process)
    elif dice.roll("deploy"):
        _deploy(world)
    elif dice.roll("disk fills"):
        world.disk.full_until = world.scheduler.now + dice.uniform(0.2, 4)
    elif dice.roll("tool is taken away"):
        _take_a_tool_away(world)
    elif letter := _duplicate(world) or _restoration(world):
        process.errands.append(process.loop.create_task(_post(process, letter)))


def ambush(people, process):
    """A process is at a boundary. A random moment would seldom hit one."""
    world, dice = process.world, process.world.dice
    if dice.roll("stop at a boundary"):
        _replace(world, process)
    elif _may_be_cut_off(process) and dice.roll("cut off at a boundary"):
        process.cut_off()
    elif dice.roll("deploy at a boundary"):
        _deploy(world)
    elif dice.roll("cancel at a boundary") and people.threads_stored():
        people.start(people.cancel)
    elif dice.counts["message at a boundary"] < _MAX_AMBUSH_MESSAGES and dice.roll("message at a boundary"):
        people.act()


def _may_be_cut_off(process):
    return not process.outage and process.world.evidence.crashes < MAX_CRASHES


def _take_a_tool_away(world):
    """One whose call waits for a person, as when a user's rights are changed with no deploy."""
    items = [json.loads(item) for (item,) in world.disk.rows("SELECT item FROM pending WHERE closed IS NULL")]
    if items:
        world.evidence.taken_away.setdefault(world.dice.choice(items)["tool"], world.evidence.tick())


def _restoration(world):
    """What `import` does to a thread that may have gone on since its backup was made."""
    if (threads := world.people.threads_stored()) and world.dice.roll("thread is restored"):
        thread = world.dice.choice(threads)
        world.disk.rows("UPDATE threads SET salt = ? WHERE id = ?", f"s{world.evidence.tick()}", thread)
        return thread, b'{"type":"restored"}'
    return None


def _deploy(world):
    agents.release(world)
    for process in world.serving():  # One by one, so that two releases serve side by side.
        world.loop.call_later(world.dice.seconds(1), _replace, world, process)


def _replace(world, process):
    if process.is_open and not world.is_calm:
        process.stop()
        world.restart(process.role)


def _duplicate(world):
    dice = world.dice
    if world.letters and dice.roll("mail is posted again"):
        letter = dice.choice(world.letters)
        return letter if json.loads(letter[1])["type"] in _REPEATABLE_MAIL else None
    done = [entry for entry in world.evidence.ledger if entry.acted and entry.outcome == "success"]
    is_only_a_receipt = not (world.evidence.setup.workspace or world.evidence.setup.guards)
    if done and is_only_a_receipt and dice.roll("result is posted again"):
        entry = dice.choice(done[-3:])
        outcome = {"type": "success", "output": entry.receipt}
        result = {"type": "tool_returned", "action_id": f"{entry.call}.{entry.attempt}", "outcome": outcome}
        return entry.thread, json.dumps(result).encode()
    return None


async def _post(process, letter):
    process.world.say(f"posts again: {letter}")
    with suppress(InjectedStoreError, Conflict):  # A power cut may have undone the thread that it was for.
        await process.store.commit(Batch(sent=[letter]))
