"""That everything ends, rests and restores as it should."""

from itertools import pairwise

_CRASHES_TO_GIVE_UP = 5
_SLOW_STORE_SECONDS = 2


def everything_finishes(evidence):
    yield from (f"long after the faults stopped: {what}" for what in evidence.unfinished)


def waiting_is_free(evidence):
    yield from (f"every thread is waiting or idle, but {what}" for what in evidence.held_while_waiting)


def no_run_fails_without_cause(evidence):
    """Above all, no deploy makes one fail."""
    for journal in evidence.journals.values():
        for record in journal.by_kind["run_ended"]:
            unexplained = {
                "agent_error": not (evidence.broken_settings or "to answer an aside" in str(record)),
                "crash_loop": evidence.crashes + evidence.unrecorded_stops < _CRASHES_TO_GIVE_UP,
            }
            if unexplained.get(record["reason"]):
                yield f"run {record['run_id']} failed: {record['error']}"


def time_limit_holds(evidence):
    """Between two records of one holder, nothing runs for much longer than the run's whole limit."""
    for run in evidence.runs.values() if not evidence.cut_offs else ():
        seconds, state = run.request.get("limits", {}).get("seconds"), None
        for first, second in pairwise(run.records if seconds and not run.all("handed_over") else ()):
            state = first.get("states", [state])[-1]
            is_at_work = state in ("model_streaming", "tool_execution")
            is_same_holder = first["cursor"].split("-")[0] == second["cursor"].split("-")[0]
            if is_at_work and is_same_holder and second["at"] - first["at"] > seconds + _SLOW_STORE_SECONDS:
                yield f"{run.id} has a limit of {seconds} s, and worked for {second['at'] - first['at']:.1f}"


def restore_equals_live(evidence):
    for place, live, restored in evidence.states:
        for name in live:
            if live[name] != restored[name]:
                yield f"{place}: `{name}` was {live[name]}, and is restored as {restored[name]}"


def displaced_owners_write_nothing(evidence):
    for thread, journal in evidence.journals.items():
        for first, second in pairwise(record["cursor"] for record in journal.records):
            if int(second.split("-")[0]) < int(first.split("-")[0]):
                yield f"{thread} has {second} after {first}, so an owner wrote after it was displaced"


def verify_is_clean(evidence):
    yield from evidence.verify_problems


def no_unexpected_error(evidence):
    yield from dict.fromkeys(evidence.errors)
