"""That everything ends, rests and restores as it should."""

from itertools import pairwise

_CRASHES_TO_GIVE_UP = 5


def everything_finishes(evidence):
    yield from (f"long after the faults stopped: {what}" for what in evidence.unfinished)


def waiting_is_free(evidence):
    yield from (f"every thread is waiting or idle, but {what}" for what in evidence.held_while_waiting)


def no_run_fails_without_cause(evidence):
    """Above all, no deploy makes one fail."""
    for journal in evidence.journals.values():
        for record in journal.by_kind["run_ended"]:
            unexplained = {
                "agent_error": not evidence.broken_settings,
                "crash_loop": evidence.crashes + evidence.unrecorded_stops < _CRASHES_TO_GIVE_UP,
            }
            if unexplained.get(record["reason"]):
                yield f"run {record['run_id']} failed: {record['error']}"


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
