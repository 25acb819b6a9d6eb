"""What capabilities promise: no hook is passed over, and none has its decision lost or asked for again."""

from collections import Counter
from itertools import groupby
from operator import itemgetter

_call_as_shown = itemgetter("call_id", "digest")


def _hooks(records, name):
    return [record for record in records if record["kind"] == "hooks_ran" and record["hook"] == name]


def nothing_gets_past_a_hook(evidence):
    for thread, journal in evidence.journals.items() if evidence.setup.hooked else ():
        cleared, unseen, is_turn_shown = set(), set(), False
        for record in journal.records:
            match record["kind"], record.get("hook"):
                case "hooks_ran", "before_tool":
                    cleared.add(record["call_id"])
                case "hooks_ran", "after_tool":
                    unseen.discard(record["call_id"])
                case "hooks_ran", "after_model":
                    unseen.discard("the reply")
                case "hooks_ran", "before_model":
                    is_turn_shown = True
                case "model_replied", _:
                    unseen, is_turn_shown = unseen | {"the reply"}, False
                case "call_ended", _ if record["tool"] != "final_answer":
                    unseen.add(record["call_id"])
                case "handed_over", _:
                    unseen.clear()
                case "call_started", _ if record["call_id"] not in cleared or "the reply" in unseen:
                    yield f"{record['call_id']} started before the hooks had seen it"
                case "model_requested", _ if unseen or not is_turn_shown:
                    yield f"record {record['seq']} of {thread} asks the model past a hook: {sorted(unseen)}"


def answers_are_passed_by_hooks(evidence):
    for run in evidence.runs.values() if evidence.setup.hooked else ():
        if run.ended and run.ended["reason"] == "answer" and not run.request.get("lineage", {}).get("tool"):
            verdicts = _hooks(run.records, "on_answer")
            if not verdicts or verdicts[-1].get("is_rejected"):
                yield f"run {run.id} completed with an answer that no hook had passed"


def hooks_decide_once(evidence):
    for thread, journal in evidence.journals.items() if evidence.setup.hooked else ():
        seen = Counter(record["call_id"] for record in _hooks(journal.records, "after_tool"))
        yield from (
            f"after_tool decided {count} times on {call}" for call, count in seen.items() if count > 1
        )
        changes = [
            record["changes"]["Auditor"].get("values", {}) for record in journal.by_kind["state_changed"]
        ]
        counts = [values[thread] for values in changes if thread in values]
        # After a wait, `before_tool` goes only to those that have not seen these arguments.
        shown = [x for x in _hooks(journal.records, "before_tool") if "digest" in x]
        repeats = len(shown) - len(list(groupby(sorted(shown, key=itemgetter("call_id")), _call_as_shown)))
        decisions = len(journal.by_kind["hooks_ran"]) - len(_hooks(journal.records, "on_input")) - repeats
        # But an edit goes to them all, even if it is then given up.
        edits = sum("arguments" in x.get("decision", {}) for x in journal.by_kind["pending_closed"])
        if counts not in [list(range(1, decisions + more + 1)) for more in range(min(edits, repeats) + 1)]:
            yield f"{thread} has {decisions} decisions of hooks, and its state counted {counts}"
