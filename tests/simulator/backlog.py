"""Notes how large an owner's backlog was whenever the store took or refused a request of theirs."""

import re
from contextlib import contextmanager

from stepwell.stores.protocol import OverCap
from tests.simulator.evidence import Arrival

_RUNS = "SELECT runs.id, threads.id, owner, root FROM runs JOIN threads ON threads.key = thread"


@contextmanager
def watched(world):
    """Goes around one transaction. A request changes no journal, so those can be read afterwards."""
    if not world.evidence.backlog_cap:
        yield
        return
    before = world.disk.rows(_RUNS)
    try:
        yield
    except OverCap as refusal:
        _note(world, before, refusal.owner, is_taken=False)
        raise
    for row in world.disk.rows(_RUNS):
        run, _, owner, root = row
        is_a_wake = re.search(r"-w\d+$", run)  # The thread starts it for a notice, which no cap refuses.
        if owner and not root and row not in before and not (is_a_wake or _is_a_follow_up(world, run)):
            _note(world, before, owner, is_taken=True)


def _is_a_follow_up(world, run):
    """One counts towards the backlog, but only its thread's own limit can refuse it."""
    letters = [str(body) for (body,) in world.disk.rows("SELECT body FROM mail")]
    return any(run in letter and "You asked for a follow-up" in letter for letter in letters)


def _note(world, runs, owner, *, is_taken):
    """A run that has begun may be waiting, and then it does not count. One that asks its model does."""
    least = 0
    most = len(world.disk.rows("SELECT 1 FROM threads WHERE root IS NOT NULL AND status = 'running'"))
    for run, thread, its_owner, root in runs:
        journal = world.disk.journal(thread)
        kinds = {record["kind"] for record in journal.records if record.get("run_id") == run}
        if its_owner == owner and not root and not kinds & {"run_ended", "request_joined"}:
            most += 1
            least += "run_started" not in kinds or journal.records[-1]["kind"] == "model_requested"
    world.evidence.arrivals.append(Arrival(owner, is_taken, least, most))
    world.say(world.evidence.arrivals[-1])
