"""Files match the conversation. Each call leaves a file that is named after its receipt."""

import re
from functools import cache

_RECEIPT = re.compile(r"<[\w-]+ receipt \d+>")


def _receipts(paths):
    return {path for path in paths if _RECEIPT.fullmatch(path)}


def _expected(evidence):
    """A function of a thread and a seq: the files that its results add up to there."""
    left = {entry.receipt: entry for entry in evidence.ledger if entry.saw is not None}

    def own(record, thread):
        call = evidence.journals[thread].calls[record["call_id"]]
        said = _RECEIPT.findall(f"{record['text']} {call.value}")
        return {each for each in said if each in left and left[each].call == call.id}

    def reported(record):
        run = evidence.runs[record["report"]["run_id"]]
        is_taken = record["report"]["outcome"]["status"] == "completed" and run.records
        return at(run.thread, run.ended["seq"]) if is_taken else frozenset()

    @cache
    def at(thread, seq):
        if not seq:
            return frozenset()
        journal = evidence.journals[thread]
        record, files = journal.records[seq - 1], at(thread, seq - 1)
        match record["kind"]:
            case "call_ended" if record["status"] == "done":
                return files | own(record, thread)
            case "late_result":
                return files | own(record, thread)
            case "run_started" if (run := evidence.runs[record["run_id"]]).parent:
                return at(run.parent.thread, run.spawn["seq"]) | (files if run.before else frozenset())
            case "child_ended" if not _is_a_candidate(evidence, journal, record):
                return files | reported(record)
            case "node_ended" if record["status"] == "completed" and "pick" in record:
                reports = journal.between(0, seq, "child_ended")
                picked = [x for x in reports if _place(evidence, x) == (record["node"], record["pick"])]
                return files | reported(picked[-1]) if picked else files
            case "rewound":
                return at(thread, evidence.runs[record["cut"]["run_ids"][0]].records[0]["seq"])
            case "files_set" if journal.by_kind["thread_forked"] and record["run"] is None:
                return frozenset(_receipts(evidence.workspaces[thread, seq]))
        return files

    for thread, journal in evidence.journals.items():  # In order, so that the recursion stays shallow.
        for seq in range(len(journal.records)):
            at(thread, seq)
    return at


def _place(evidence, record):
    run = evidence.runs[record["report"]["run_id"]]
    child = next(each for each in run.spawn["children"] if each["run_id"] == run.id)
    return child["node"], child.get("index", 0)


def _is_a_candidate(evidence, journal, record):
    nodes = (node for added in journal.by_kind["nodes_added"] for node in added.get("nodes", ()))
    return any(node["kind"] == "best_of" and node["id"] == _place(evidence, record)[0] for node in nodes)


def files_match_the_conversation(evidence):
    if not evidence.setup.workspace:
        return
    at = _expected(evidence)
    for (thread, seq), paths in evidence.workspaces.items():
        if wrong := _receipts(paths) ^ at(thread, seq):
            yield f"the files of {thread} at record {seq} do not match its results: {sorted(wrong)}"
    for entry in evidence.ledger:
        journal = evidence.journals[entry.thread]
        if entry.saw is not None and journal.holds(entry.intent):
            saw, seqs = _receipts(entry.saw), range(entry.intent["seq"], len(journal.records) + 1)
            if not any(saw == at(entry.thread, seq) for seq in seqs):
                yield f"{entry.call} found other files than its thread had: {sorted(saw ^ at(entry.thread, seqs[0]))}"
    for fork, source in evidence.forks.items():
        begun = next((x for x in evidence.journals[fork].by_kind["files_set"] if x["run"] is None), None)
        files, point = at(fork, begun["seq"] if begun else 0), evidence.fork_points[fork]
        seqs = [x["seq"] for x in evidence.journals[source].records if point in (None, x["cursor"])]
        if seqs and not any(files == at(source, seq) for seq in seqs):
            yield f"{fork} did not begin with the files that {source} had at {point}"
