"""Ticks and follow-ups: one run for each, and none before its time."""

import json

from tests.simulator.evidence import FOLLOW_UP_SECONDS, FOLLOW_UP_TOOL


def _requests(evidence):
    """Without those of children and of continued runs, which inherit from the request that began it all."""
    return [
        record
        for journal in evidence.journals.values()
        for record in journal.by_kind["request_accepted"]
        if not {"lineage", "continue_run_id"} & record["request"].keys()
    ]


def each_tick_starts_one_run(evidence):
    if not (ticks := evidence.ticks):
        return
    times = sorted(x["at"] for x in _requests(evidence) if "It is time." in str(x["request"].get("messages")))
    if len(times) != (due := round((ticks.next_at - ticks.first_at) / ticks.every)):
        yield f"the schedule has passed {due} ticks, and started {len(times)} runs"
    if abs(ticks.first_at + due * ticks.every - ticks.next_at) > 0.002:
        yield f"the schedule's next tick is at {ticks.next_at}, which is none of its times"
    if early := [n for n, at in enumerate(times) if at < ticks.first_at + n * ticks.every - 0.002]:
        yield f"the runs of the ticks {early} came early"


def each_follow_up_comes_once(evidence):
    for journal in evidence.journals.values():
        for call in (x for x in journal.calls.values() if x.tool == FOLLOW_UP_TOOL and x.intents):
            note = json.loads(call.arguments)["note"]
            runs = [x["run_id"] for x in journal.by_kind["request_accepted"] if note in str(x["request"])]
            is_promised = any(result["status"] == "done" for result in call.results)
            if not is_promised <= len(runs) <= 1:
                yield f"{call.id} scheduled {len(runs)} follow-ups"
            for record in (x for x in journal.by_kind["run_started"] if x["run_id"] in runs):
                if record["at"] < call.intents[0]["at"] + FOLLOW_UP_SECONDS - 0.002:
                    yield f"the follow-up of {call.id} came early"
