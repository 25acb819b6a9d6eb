"""What callers, subscribers, handlers and parents were told, against what is stored in the end."""

import json
from collections import Counter

from tests.simulator.evidence import REMINDER_SECONDS

_QUOTATIONS = (
    "[Notice] Recalled from memory",
    "From memory",
    "[From this thread's past",
    "[Characters ",
    "[At offset ",
)
_MAY_QUOTE_A_NOTICE = ("trimmed", "compacted", "call_ended", "input_accepted", "rewound", "refused")


def nothing_acknowledged_is_lost(evidence):
    for sent in evidence.sent:
        journal = evidence.journals.get(sent.thread)
        rows = zip(journal.records, journal.bodies, strict=True) if journal else ()
        record = next((record for record, body in rows if sent.mark in body), None)
        if record is None or record["kind"] == "refused":
            yield f"{sent.mark} was acknowledged, and is not in the journal"
            continue
        taken_up = {r["run_id"]: r["run"] for r in journal.by_kind["run_started"]}
        taken_up |= {r["run_id"]: r["into"] for r in journal.by_kind["request_joined"]}
        if record["kind"] == "request_accepted":
            run_id = record["run_id"]
            if sent.run_id not in (None, run_id, taken_up.get(run_id)):
                yield f"{sent.mark} belongs to run {run_id}, but its sender was told {sent.run_id}"
            ended = [r["reason"] for r in journal.by_kind["run_ended"] if r["run_id"] == run_id]
            expected = run_id in taken_up
            if not expected and ended not in (["rejected"], ["cancelled"]):
                yield f"{sent.mark} was neither run, rejected nor cancelled"
        else:
            # A notice wakes no workflow, so it may still wait for a run.
            later = journal.between(record["seq"], None, "run_ended")
            expected = record["kind"] != "noted" or any(r["run_id"] == r["run"] for r in later)
        texts = [getattr(p, "text", "") for turn in evidence.conversations[sent.thread] for p in turn.parts]
        count = sum(text.count(sent.mark) for text in texts if not any(x in text for x in _QUOTATIONS))
        is_withheld = "was withheld here" in str(journal.between(record["seq"], None, "hooks_ran"))
        may_be_dropped = not count and (is_withheld or journal.between(record["seq"], None, "rewound"))
        if count != expected and not may_be_dropped:
            yield f"{sent.mark} is in the conversation {count} times, and not {int(expected)}"


def _stored_fields(result):
    """Only a process that has the agent can type the answer. Handlers are not told of earlier usage."""
    if result is None:
        return None
    own_tokens = result.usage.total_tokens - result.earlier_usage.total_tokens
    names = [name for name in result.__struct_fields__ if name not in ("typed", "usage", "earlier_usage")]
    return [own_tokens, *(getattr(result, name) for name in names)]


def results_stand(evidence):
    for result in evidence.results:
        if result.status != "waiting":
            if _stored_fields(result) != _stored_fields(final := evidence.final_results.get(result.run_id)):
                yield f"{result} was returned, but in the end it is {final}"
        elif result.run_id not in evidence.final_results:
            yield f"run {result.run_id} was reported as waiting, and does not exist"
        for item in result.pending:
            if item.id not in evidence.journals[item.thread].closings:
                yield f"{item.id} was reported as pending, and the journal never settles it"


def results_in_hand_are_kept(evidence):
    """Even those of a process that was displaced, and whose call has been made again."""
    for entry in evidence.ledger:
        is_due = entry.effect == "write" and entry.outcome == "success" and entry.process.is_open
        is_due &= not evidence.may_be_withheld(entry)
        bodies = evidence.journals[entry.thread].bodies if is_due else ()
        if is_due and not any(entry.receipt in body or "As before." in body for body in bodies):
            yield f"{entry.call} gave {entry.receipt} in a process that lived on, and that is on no record"


def cursors_neither_miss_nor_repeat(evidence):
    for reader in evidence.readers:
        if reader.thread in evidence.lost_threads and reader.thread not in evidence.journals:
            continue
        journal, cursors = evidence.journals[reader.thread], [event["cursor"] for event in reader.events]
        if len(set(cursors)) < len(cursors):
            yield f"a subscriber of {reader.thread} got a cursor twice: {cursors}"
        got = [event for event in reader.events if (reader.thread, event["cursor"]) not in evidence.lost]
        stored = [
            json.loads(body) | {"cursor": record["cursor"]}
            for record, body in zip(journal.records, journal.bodies, strict=True)
        ]
        if got != stored:
            yield f"a subscriber of {reader.thread} got {cursors}, of {[r['cursor'] for r in stored]}"
    for thread, journal in evidence.journals.items():
        for record in journal.records:
            if (thread, record["cursor"]) in evidence.lost:
                yield f"the cursor {record['cursor']} of {thread} has come to mean another event"


def deltas_add_up(evidence):
    for events in evidence.streams:
        texts = {}
        for event in events:
            if event.get("type") == "text_delta":
                so_far = texts.get(event["attempt"], "")
                if event["offset"] != len(so_far):
                    yield f"{event} follows {so_far!r}"
                texts[event["attempt"]] = so_far + event["text"]
            elif event.get("kind") == "model_replied":
                text = "".join(part["text"] for part in event["message"]["parts"] if part["type"] == "text")
                text = "" if event.get("is_claim") else text  # It is shown only once it has passed.
                if (streamed := texts.get(event["attempt"], "")) != text:
                    yield f"the deltas of attempt {event['attempt']} add up to {streamed!r}, not {text!r}"


def handlers_at_least_once(evidence):
    due = []
    journals = [journal for thread, journal in evidence.journals.items() if thread not in evidence.asides]
    for journal in journals if evidence.has_handlers else ():
        due += [record["item"]["id"] for record in journal.by_kind["pending_opened"]]
        due += [f"reminder {r['number']} of {r['item_id']}" for r in journal.by_kind["reminded"]]
        due += [r["run_id"] for r in journal.by_kind["run_ended"] if not evidence.runs[r["run_id"]].errand]
    keys = {}
    for subject, key in evidence.handled:
        if keys.setdefault(subject, key) != key:
            yield f"{subject} was delivered under two ids"
        if subject not in due:
            yield f"a handler was told of {subject}, which is not in the journal"
    yield from (f"no handler was told of {subject}" for subject in due if subject not in keys)


def reminders_keep_their_times(evidence):
    """Each comes at most once, while its item is open, and not early."""
    for journal in evidence.journals.values():
        opened, latest = {x["item"]["id"]: x["at"] for x in journal.by_kind["pending_opened"]}, {}
        for record in journal.by_kind["reminded"]:
            item, number = record["item_id"], record["number"]
            if number <= latest.get(item, 0) or journal.closings.get(item, record)["seq"] < record["seq"]:
                yield f"reminder {number} of {item} came again, or after its decision"
            if (waited := record["at"] - opened[item]) < REMINDER_SECONDS[number - 1] - 0.001:
                yield f"reminder {number} of {item} came after only {waited:.3f} s"
            latest[item] = number


def parents_are_told_once(evidence):
    for journal in evidence.journals.values():
        ended = Counter(record["run_id"] for record in journal.by_kind["run_ended"])
        for record in journal.by_kind["request_accepted"]:
            run_id, parent = record["run_id"], record["request"].get("parent_thread_id")
            if parent and ended[run_id] and "lineage" not in record["request"]:
                notice = f"[Notice from run {run_id}] The run is"
                heard = [r for r in evidence.journals[parent].records if r["kind"] not in _MAY_QUOTE_A_NOTICE]
                if (count := sum(notice in str(r) for r in heard)) != 1:
                    yield f"{parent} was told {count} times that run {run_id} had ended"
