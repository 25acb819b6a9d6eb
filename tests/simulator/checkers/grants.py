"""What a grant covers, worked out from what people said and not from the store's table."""


def _given(evidence):
    return [x for x in evidence.votes if x.decision.get("always") and x.reply in (None, "accepted")]


def _fits(evidence, grant, thread, agent, tool, arguments):
    root, item = evidence.root(thread), grant.item
    if grant.decision.get("scope") == "owner":
        is_in_scope = (evidence.scopes[root], agent) == (evidence.scopes[item.root], item.agent)
    else:
        is_in_scope = root == item.root
    wanted = grant.decision.get("matching", {})
    return is_in_scope and tool == item.tool and wanted.items() <= arguments.items()


def _has_lapsed(evidence, grant, by):
    closing = evidence.journals[grant.item.thread].closings.get(grant.item.id)
    seconds = grant.decision.get("expires_in")
    has_expired = seconds and closing and closing["at"] + seconds < by - 0.001
    return has_expired or evidence.revoked.get(grant.item.id, by) < by


def covering(evidence, entry):
    """The grants that held when this attempt's turn came, which is before its rules were checked."""
    grants = [x for x in _given(evidence) if x.at < entry.at]
    grants = [x for x in grants if _fits(evidence, x, entry.thread, entry.agent, entry.tool, entry.arguments)]
    if not grants:
        return []
    journal = evidence.journals[entry.thread]
    call = journal.calls[entry.call]
    closings = [journal.closings.get(x["item"]["id"]) for x in call.items]
    before = [journal.records[call.seq - 1], *call.intents, *filter(None, closings)]
    before += [x for other in call.earlier for x in other.results if entry.effect != "read"]
    due_at = max(x["at"] for x in before if x["seq"] < entry.intent["seq"])
    return [x for x in grants if not _has_lapsed(evidence, x, due_at)]


def answering(evidence, item, decision):
    """The grant that closed this stored item as it was given, if one did."""
    if decision["type"] != "approve" or decision.keys() - {"type", "id", "by"}:
        return None
    if item["kind"] != "approval" or "asked_by" in item:
        return None
    asked = item["thread"], item["agent"], item["tool"], item.get("arguments", {})
    for grant in _given(evidence):
        is_alike = (grant.item.root, grant.decision.get("by")) == (item["root"], decision.get("by"))
        if is_alike and grant.item.id != item["id"] and _fits(evidence, grant, *asked):
            return grant
    return None


def grants_are_on_record(evidence):
    """Each use names a grant that somebody gave, and who that was."""
    given = {(x.item.id, x.decision.get("by")) for x in _given(evidence)}
    for journal in evidence.journals.values():
        for record in journal.by_kind["grant_used"]:
            if (record["grant_id"], record.get("by")) not in given:
                yield f"a call used {record['grant_id']}, which {record.get('by')} never gave"
