"""What people decided, against what ran and what they were told."""

from collections import defaultdict
from types import SimpleNamespace

from tests.simulator.checkers import grants
from tests.simulator.evidence import Vote


def _closing(evidence, item):
    return evidence.journals[item.thread].closings.get(item.id, {})


def _is_the_same(decision, other):
    """A second person who says the same is told that it stands."""
    return bool(other) and decision | {"by": None} == other | {"by": None}


def items_that_count(evidence, entry):
    """Those of its call, but for any about arguments that a guard has rewritten since."""
    journal, seq = evidence.journals[entry.thread], entry.intent["seq"]
    rewrites = [x["seq"] for x in journal.between(0, seq, "call_rewritten") if x["call_id"] == entry.call]
    opened = journal.calls[entry.call].items if entry.call in journal.calls else ()
    return [x["item"] for x in opened if max(rewrites, default=0) < x["seq"] < seq]


def given_for(evidence, entry):
    """The approvals that closed its items, oldest first. A new grant closes those that it covers."""
    found = []
    for item in items_that_count(evidence, entry) if entry.intent else ():
        decision = evidence.journals[entry.thread].closings.get(item["id"], {}).get("decision")
        if not decision or decision["type"] != "approve":
            continue
        if sent := [vote for vote in evidence.votes if vote.decision == decision and vote.at < entry.at]:
            found += sent
        elif grant := grants.answering(evidence, item, decision):
            shown = SimpleNamespace(**{"untrusted": (), "asked_by": "rule"} | item)
            found.append(Vote(grant.at, shown, decision))
    return found


def is_consented_to(evidence, entry):
    return bool(given_for(evidence, entry) or grants.covering(evidence, entry))


def has_the_arguments(entry, vote):
    # An edit is validated after it is made, which may fill in defaults.
    if edit := vote.decision.get("arguments"):
        return all(entry.arguments.get(name, value) == value for name, value in edit.items())
    return entry.arguments == vote.item.arguments


def no_unapproved_call(evidence):
    for entry in evidence.ledger:
        approvals, verdict = given_for(evidence, entry), entry.verdicts[entry.agent]
        what = f"{entry.call} ran as {entry.tool}({entry.arguments})"
        if verdict == "deny":
            yield f"{what}, which a rule denies"
        elif (entry.approved and not approvals) or (
            verdict == "ask" and not is_consented_to(evidence, entry)
        ):
            yield f"{what} with no approval"
        elif approvals and not has_the_arguments(entry, latest := approvals[-1]):
            approved = latest.decision.get("arguments") or latest.item.arguments
            yield f"{what}, but what was approved is {approved}"


def no_tool_runs_once_taken_away(evidence):
    for entry in evidence.ledger:
        gone_at = evidence.taken_away.get(entry.tool)
        is_dynamic = entry.process.release.dynamic and entry.agent not in ("flow", "inner")
        if gone_at and is_dynamic and any(vote.at > gone_at for vote in given_for(evidence, entry)):
            yield f"{entry.call} ran as {entry.tool}, which had been taken away before it was approved"


def one_decision_wins(evidence):
    sent = defaultdict(list)
    for vote in evidence.votes:
        sent[vote.item.id].append(vote.decision)
        closing = _closing(evidence, vote.item)
        if vote.reply == "accepted" and not (
            _is_the_same(vote.decision, closing.get("decision")) or _is_counted(evidence, vote)
        ):
            yield f"{vote.decision} was accepted, but what stands is {closing}"
        if vote.reply in ("lost", "refused") and closing.get("decision") == vote.decision:
            yield f"{vote.decision} stands, but its sender was told that it lost"
    for journal in evidence.journals.values():
        closed = [record["item_id"] for record in journal.by_kind["pending_closed"]]
        for record in journal.by_kind["pending_opened"]:
            item = record["item"]["id"]
            if closed.count(item) != 1:
                yield f"{item} was closed {closed.count(item)} times"
            elif decision := journal.closings[item].get("decision"):
                is_sent = decision in sent[item] or grants.answering(evidence, record["item"], decision)
                if not is_sent:
                    yield f"{item} was closed by {decision}, which nobody sent"
        for record in journal.by_kind["voted"]:
            if not any(
                (x["type"], x.get("by")) == ("approve", record["by"]) for x in sent[record["item_id"]]
            ):
                yield f"{record['item_id']} has a vote of {record['by']}, who sent none"


def _is_counted(evidence, vote):
    """A vote leaves its item open, so a cancel or the expiry may overtake it. It is then refused."""
    journal = evidence.journals[vote.item.thread]
    voters = [*vote.item.votes, *(x["by"] for x in journal.by_kind["voted"] if x["item_id"] == vote.item.id)]
    if vote.item.quorums and _closing(evidence, vote.item).get("how") in ("withdrawn", "expired"):
        refused = [record["item"].get("decision", {}) for record in journal.by_kind["refused"]]
        voters += [decision.get("by") for decision in refused if decision.get("id") == vote.item.id]
    return vote.decision["type"] == "approve" and vote.decision.get("by") in voters
