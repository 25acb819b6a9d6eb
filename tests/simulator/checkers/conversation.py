"""What the model was sent."""

import re
from collections import Counter

from tests.simulator.evidence import BUILT_IN_READS, MARK

_QUOTING = ("thread_forked", "trimmed", "compacted", "recalled", "reply_held", "output_accepted", "rewound")
_QUOTING += ("hooks_ran", "answer_rewritten", "refused")
"""These hold the working set, a new view of old turns, or a reply that is not yet, or no longer, a turn.

A rewind that is refused still holds the view that it would have made.
"""
_PASSING_ON = ("nodes_added", "input_accepted", "parent_told", "child_ended")
"""These hold what goes to a child or a parent, or comes back."""


def _faults(messages):
    asked, seen = [], set()
    for index, message in enumerate(messages):
        if message.role != ("user", "assistant")[index % 2] or not message.parts:
            yield f"turn {index + 1} is empty, or does not alternate"
        if [result.call_id for result in message.results] != asked:
            yield f"turn {index + 1} does not hold exactly one result for each of {asked}"
        if list(message.parts[: len(message.results)]) != message.results:
            yield f"turn {index + 1} does not open with its results"
        asked = [call.id for call in message.calls]
        if not all(asked) or len(seen | set(asked)) < len(seen) + len(asked):
            yield f"turn {index + 1} has a blank or repeated call id"
        seen.update(asked)
    if asked:
        yield f"{asked} have no result"


def always_valid_to_send(evidence):
    for prompt in evidence.prompts + evidence.summaries:
        yield from (f"a request of {prompt.thread}: {fault}" for fault in _faults(prompt.messages))
        if prompt.messages[-1].role != "user" and not _follows_a_pause(evidence, prompt):
            yield f"a request of {prompt.thread} ends with the model's own turn"
    for thread, messages in evidence.conversations.items():
        yield from (f"{thread} at the end: {fault}" for fault in _faults(messages))
    for journal in evidence.journals.values():
        for call in journal.calls.values():
            if len(call.results) > 1 or not (call.results or evidence.unfinished):
                yield f"{call.id} has {len(call.results)} results"


def _follows_a_pause(evidence, prompt):
    journal = evidence.journals[prompt.thread]
    if prompt.record is None or not journal.holds(prompt.record):
        return prompt.record is not None
    replies = journal.between(0, prompt.record["seq"], "model_replied")
    return bool(replies) and replies[-1].get("finish") == "paused"


def _parts(messages):
    return [(message.role, part) for message in messages for part in message.parts]


def _was_edited(journal, after=0, before=None):
    """An answer may come in pieces. If a guard rewrites it, the model has already been sent the first."""
    in_pieces = {
        x["run"] for x in journal.by_kind["model_replied"] if x.get("finish") in ("paused", "truncated")
    }
    rewritten = {x["run"] for x in journal.between(after, before, "answer_rewritten")}
    return journal.changes_of_view(after, before) or in_pieces & rewritten


def prefix_is_stable(evidence):
    """Each request extends the last, unless a record in between says why not."""
    latest = {}
    for prompt in evidence.prompts:
        if prompt.record is None:
            yield f"the model was asked for {prompt.thread} before any record said so"
            continue
        journal = evidence.journals[prompt.thread]
        if not journal.holds(prompt.record):
            continue  # The power cut may have taken the reason too.
        if last := latest.get(prompt.thread):
            if prompt.record["seq"] < last.record["seq"]:
                continue  # A process that had lost the thread sent it late.
            span = last.record["seq"], prompt.record["seq"]
            before, where = _parts(last.messages), f"request {prompt.record['cursor']} of {prompt.thread}"
            if _parts(prompt.messages)[: len(before)] != before and not _was_edited(journal, *span):
                yield f"{where} does not extend request {last.record['cursor']}"
            same_code = prompt.releases == 1 and prompt.record["run"] == last.record["run"]
            same_code &= not journal.between(*span, "handed_over")
            old, new = last.request, prompt.request
            # The tools that read a spool or the archive come with the first of either.
            grew = journal.between(*span, "text_spooled") or journal.changes_of_view(*span)
            configured = journal.between(*span, "configured") and (grew or not same_code)
            pinned = any("pinned" in record for record in journal.between(*span, "recalled"))
            other_way_to_answer = evidence.setup.native and prompt.model != last.model
            if old.system != new.system and not (pinned or (configured and not same_code)):
                yield f"{where} has other instructions, for no reason"
            found = any("loaded" in record for record in journal.between(*span, "call_ended"))
            if old.tools != new.tools and not (configured or found or other_way_to_answer):
                yield f"{where} has other tools, for no reason"
        latest[prompt.thread] = prompt
    for thread, messages in evidence.conversations.items():
        before = _parts(latest[thread].messages) if thread in latest else []
        if _parts(messages)[: len(before)] != before and not _was_edited(evidence.journals[thread]):
            yield f"the conversation of {thread} does not extend its last request"


def stored_once(evidence):
    """So a step writes only what is new, however long the thread is."""
    for thread, journal in evidence.journals.items():
        marks = Counter(
            mark
            for record, body in zip(journal.records, journal.bodies, strict=True)
            if record["kind"] not in _QUOTING + _PASSING_ON and record.get("tool") not in BUILT_IN_READS
            if not (record["kind"] == "messages_added" and journal.dropped_runs())  # They may be added again.
            if record.get("item", {}).get("type") != "rewind"  # It was refused, and quotes the window.
            if not record.get("is_repeat")  # If the repeat is lost, this result may settle the call.
            if "lineage" not in record.get("request", ())  # It holds the parent's working set.
            if record.get("item", {}).get("tool") not in ("", "remember")
            for mark in dict.fromkeys(found[0] for found in MARK.finditer(body) if found[1] == thread)
            # A person's answer is both a decision and a result, and a refusal both a reply and an error.
            if " answer " not in mark and record.get("reason") != "refusal"
            if " task " not in mark  # The model may repeat a call.
        )
        yield from (f"{mark} is stored {count} times" for mark, count in marks.items() if count > 1)


def model_hears_everything(evidence):
    """A run does not answer while a message that steered it, or a notice, is unread."""
    for journal in evidence.journals.values():
        accepted = {record["run_id"]: record for record in journal.by_kind["request_accepted"]}
        answered = [r["run_id"] for r in journal.by_kind["run_ended"] if r["reason"] == "answer"]
        for record in journal.records:
            if record["kind"] in ("run_started", "request_joined", "noted") and record["run"] in answered:
                source = accepted.get(record.get("run_id"), record)
                asked = [p for p in evidence.prompts if p.record and p.record["run"] == record["run"]]
                if not asked or record["seq"] > evidence.runs[record["run"]].ended["seq"]:
                    continue  # A workflow has no model, and a child that has ended is not woken.
                last = asked[-1]
                for mark in re.findall(
                    r"<[\w-]+ (?:message|notice|task) \d+>|\] [\w-]+ has ended", str(source)
                ):
                    # `task_stays` and `what_leaves_is_archived` answer for what a compaction took.
                    is_taken = journal.changes_of_view(record["seq"], last.record["seq"])
                    if not is_taken and not any(mark in message.text for message in last.messages):
                        yield f"run {record['run']} gave its answer without having read {mark}"
