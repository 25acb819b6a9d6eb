"""Promise 3 where one yes is not enough, or is not asked for: votes, grants and untrusted content."""

import re
from collections import defaultdict
from functools import cache

from tests.simulator.checkers import approvals, grants
from tests.simulator.evidence import EXEMPT_TOOL, UNTRUSTED_TOOLS, text_of


def _voters(evidence, entry):
    """Who approved just these arguments, since they were last edited or rewritten."""
    journal = evidence.journals[entry.thread]
    items = approvals.items_that_count(evidence, entry)
    edits = [
        number
        for number, item in enumerate(items)
        if journal.closings.get(item["id"], {}).get("decision", {}).get("arguments")
        not in (None, item["arguments"])
    ]
    counted = {item["id"] for item in items[edits[-1] if edits else 0 :]}
    for vote in (*evidence.votes, *approvals.given_for(evidence, entry)):
        is_a_yes = vote.decision["type"] == "approve" and vote.reply in (None, "accepted")
        is_in_time = vote.item.id in counted and vote.at < entry.at
        if is_a_yes and is_in_time and approvals.has_the_arguments(entry, vote):
            yield vote.decision.get("by")


def enough_people_approve(evidence):
    for entry in evidence.ledger:
        if not (entry.panel and any(x in entry.process.release.strict for x in _agents(evidence, entry))):
            continue
        count, who, excludes_owner = entry.panel
        voters = set(_voters(evidence, entry))
        if count == 1:
            voters |= {vote.decision.get("by") for vote in grants.covering(evidence, entry)}
        voters -= {None, evidence.scopes[evidence.root(entry.thread)] if excludes_owner else None}
        if len(voters & set(who) if who else voters) < count:
            yield f"{entry.call} ran on the word of {sorted(voters)}, and needs {entry.panel}"


def _agents(evidence, entry):
    return [entry.agent, *(above.agent_at(seq) for above, seq in evidence.runs[entry.run].ancestry())]


def one_denial_ends_it(evidence):
    for vote in evidence.votes:
        if vote.item.kind == "approval" and (vote.decision["type"], vote.reply) == ("deny", "accepted"):
            for entry in evidence.ledger:
                if entry.call == vote.item.call_id and entry.intent["at"] > vote.item.opened_at:
                    yield f"{entry.call} ran, though {vote.item.id} was denied"


def _sources_by_records(evidence):
    """A function of a thread and a seq: the untrusted calls that it, or a relative before it, had ended."""
    reads = defaultdict(list)
    for call, entries in evidence.entries_by_call().items():
        reads[call] += [entry for entry in entries if entry.tool in UNTRUSTED_TOOLS][:1]

    @cache
    def at(thread, seq):
        found = []
        for record in evidence.journals[thread].between(0, seq, "call_ended", "run_started", "child_ended"):
            if record["kind"] == "call_ended":
                found += reads[record["call_id"]]
            elif record["kind"] == "child_ended":
                found += at(
                    record["report"]["thread"], evidence.runs[record["report"]["run_id"]].ended["seq"]
                )
            elif (run := evidence.runs[record["run_id"]]).parent:
                found += at(run.parent.thread, run.spawn["seq"])
        return list({entry.at: entry for entry in found}.values())

    return at


def _sources_by_content(evidence):
    """The untrusted calls behind each thread's operations, followed through whatever its model has read.

    This knows nothing of how a mark travels, so it also covers forks, memories, notices and asides.
    """
    behind = {_numbers(x.receipt)[0]: {x.at: x} for x in evidence.ledger if x.tool in UNTRUSTED_TOOLS}
    read, found = defaultdict(dict), {}
    for prompt, said in evidence.replies:
        if prompt.record and evidence.journals[prompt.thread].holds(prompt.record):
            for number in _numbers(" ".join(text_of(x) for turn in prompt.messages for x in turn.parts)):
                read[prompt.thread] |= behind.get(number, {})
            behind |= {number: dict(read[prompt.thread]) for number in said}
            found |= {(prompt.thread, f"op{number}"): list(behind[number].values()) for number in said}
    return found


def _numbers(text):
    return [int(number) for number in re.findall(r"<[\w-]+ \w+ (\d+)>", text)]


def untrusted_content_asks_first(evidence):
    """A person approves the call, or has granted it since the content came. They are told the source."""
    if not evidence.setup.untrusted:
        return
    by_records, by_content = _sources_by_records(evidence), _sources_by_content(evidence)
    for call_id, (entry, *_) in evidence.entries_by_call().items():
        journal = evidence.journals[entry.thread]
        if entry.effect == "read" or entry.tool == EXEMPT_TOOL or entry.attempt > 1:
            continue
        call = journal.calls[call_id]
        seq = max([call.seq, *(x["seq"] for other in call.earlier for x in other.results)])
        seq = call.seq if call.items else seq  # It may have been approved before those results came.
        sources = by_records(entry.thread, seq) + by_content.get((entry.thread, call.op), [])
        if not sources:
            continue
        names, latest = {x.tool for x in sources}, max(x.intent["at"] for x in sources)
        items = [vote.item for vote in approvals.given_for(evidence, entry)]
        items += [x.item for x in grants.covering(evidence, entry) if x.item.opened_at >= latest]
        plans = [release.plans.get(entry.tool) for release in entry.process.world.releases]
        may_have_been_a_read = items and any(plan and plan.effect == "read" for plan in plans)
        if not (may_have_been_a_read or any(names.issubset(item.untrusted) for item in items)):
            yield f"{call_id} ran as {entry.tool} after {sorted(names)}, with no approval that knew of those"
