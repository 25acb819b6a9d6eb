"""What people decided, against what ran and what they were told."""

from collections import defaultdict


def _closing(evidence, item):
    return evidence.journals[item.thread].closings.get(item.id, {})


def given_for(evidence, entry):
    return [
        vote
        for vote in evidence.votes
        if (vote.item.call_id, vote.decision["type"]) == (entry.call, "approve")
        and vote.at < entry.at
        and _closing(evidence, vote.item).get("decision") == vote.decision
    ]


def no_unapproved_call(evidence):
    for entry in evidence.ledger:
        approvals, verdict = given_for(evidence, entry), entry.verdicts[entry.agent]
        what = f"{entry.call} ran as {entry.tool}({entry.arguments})"
        if verdict == "deny":
            yield f"{what}, which a rule denies"
        elif (verdict == "ask" or entry.approved) and not approvals:
            yield f"{what} with no approval"
        elif approvals:
            latest = max(approvals, key=lambda vote: _closing(evidence, vote.item)["seq"])
            # An edit is validated after it is made, which may fill in defaults.
            if edit := latest.decision.get("arguments"):
                matches = all(entry.arguments.get(name, value) == value for name, value in edit.items())
            else:
                matches = entry.arguments == latest.item.arguments
            if not matches:
                yield f"{what}, but what was approved is {edit or latest.item.arguments}"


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
        if vote.reply == "accepted" and closing.get("decision") != vote.decision:
            yield f"{vote.decision} was accepted, but what stands is {closing}"
        if vote.reply == "lost" and closing.get("decision") == vote.decision:
            yield f"{vote.decision} stands, but its sender was told that it lost"
    for journal in evidence.journals.values():
        closed = [record["item_id"] for record in journal.by_kind["pending_closed"]]
        for record in journal.by_kind["pending_opened"]:
            item = record["item"]["id"]
            if closed.count(item) != 1:
                yield f"{item} was closed {closed.count(item)} times"
            elif (decision := journal.closings[item].get("decision")) and decision not in sent[item]:
                yield f"{item} was closed by {decision}, which nobody sent"
