"""What a workflow undoes: all that it finished, latest first, once each, and only when it knows what that is.

An item is a node's name and an index. Its state is worked out from the children that ran for it.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from tests.simulator.checkers import effects
from tests.simulator.evidence import MARK, UNDO_TOOL


@dataclass
class _Books:
    nodes: dict = field(default_factory=dict)
    standing: dict = field(default_factory=dict)
    """The result of each item that has an undo and is not undone, oldest first."""
    latest: dict = field(default_factory=dict)
    """The latest child of each item."""
    undone: dict = field(default_factory=dict)
    """The child whose work was undone, for each item that has not been started again."""
    at_work: list = field(default_factory=list)
    tried: dict = field(default_factory=dict)
    """The child of each step of this run, by "undo" or "settle" and its item."""


def _place(child):
    """Its verb, if it is a step, and its item."""
    verb, _, rest = child["node"].partition("-")
    if verb not in ("undo", "settle") or not rest:
        return None, (child["node"], child.get("index", 0))
    name, _, index = rest.partition("-")
    return verb, (name, int(index or 0))


def _walk(evidence):
    """Each spawn and each end of a run that can undo, with the books as they stood before it."""
    for run in evidence.runs.values() if evidence.setup.undo else ():
        books, places = _Books(), {}
        for record in run.history():
            if record["kind"] == "nodes_added":
                books.nodes |= {node["id"]: node for node in record.get("nodes", ())}
            if not any("undo" in node for node in books.nodes.values()):
                continue
            if record["kind"] in ("run_started", "undo_dropped"):
                books.tried = {}
            elif record is run.ended:
                yield run, record, "end", None, None, books
            elif record["kind"] == "child_ended":
                _note_the_end(books, record["report"], *places[record["report"]["run_id"]])
            for each in record["children"] if record["kind"] == "children_spawned" else ():
                verb, item = places[each["run_id"]] = _place(each)
                child = evidence.runs.get(each["run_id"])
                if child and record["run"] == run.id:
                    yield run, record, verb, item, child, books
                books.at_work.append(each["run_id"])
                if verb:
                    books.tried[verb, item] = child
                else:
                    books.undone.pop(item, None)
                if verb != "undo":
                    books.latest[item] = child


def _note_the_end(books, report, verb, item):
    books.at_work.remove(report["run_id"])
    node = books.nodes.get(item[0], {})
    is_judge = node.get("kind") == "best_of" and item[1] == node["times"]
    if report["outcome"]["status"] != "completed" or "undo" not in node or is_judge:
        return
    if verb == "undo":
        books.standing.pop(item, None)
        books.undone[item] = books.latest[item]
    else:
        books.standing[item] = report["outcome"].get("output")


def undone_in_reverse(evidence):
    for run, record, verb, item, child, books in _walk(evidence):
        due = [x for x in books.standing if ("undo", x) not in books.tried]
        if verb == "undo" and [item] != due[-1:]:
            yield f"{run.id} undid {item}, when what stood was {due}"
        elif verb == "undo" and child.request["input"].get("result") != books.standing[item]:
            yield f"the undo of {item} got {child.request['input']}, and not {books.standing[item]}"
        elif verb == "undo" and books.at_work:
            yield f"{run.id} undid {item} while {books.at_work} were at work"
        elif verb == "end" and record["reason"] == "answer" and any(x == "undo" for x, _ in books.tried):
            yield f"{run.id} undid some of its work, and then completed"


def all_that_finished_is_undone(evidence):
    """Unless a person gives a step up, or its own run is stopped."""
    for run, record, verb, _, _, books in _walk(evidence):
        has_begun = run.all("nodes_added")  # A retry may be stopped before it has taken up the graph.
        for item in books.standing if verb == "end" and record["reason"] != "answer" and has_begun else ():
            if (step := books.tried.get(("undo", item))) is None:
                yield f"{run.id} ended with {record['reason']}, and did not undo {item}"
            elif (
                step.records
                and not step.all("run_interrupted")
                and not any(
                    x["how"] == "expired" or x.get("decision", {}).get("type") == "deny"
                    for x in step.all("pending_closed")
                )
            ):
                yield f"the undo of {item} in {run.id} failed ({step.ended['reason']}), and nobody was asked"


def each_undo_acts_once(evidence):
    """By the ledger, whichever calls and runs the attempts belong to."""
    attempts = {}
    for entry in evidence.ledger:
        if entry.tool == UNDO_TOOL and (mark := MARK.search(str(entry.arguments["result"]))):
            attempts.setdefault((entry.thread.partition("-undo")[0], mark[0]), []).append(entry)
    for (_, mark), entries in attempts.items():
        for first, second in pairwise(entry for entry in entries if entry.acted):
            if not effects.vouched(evidence, second.call, first.at, second.at):
                yield f"{mark} was undone by {first.call}, and again by {second.call}"


def unknown_outcomes_are_settled_first(evidence):
    for run, _, verb, item, _, books in _walk(evidence):
        for other, child in books.latest.items() if verb == "undo" else ():
            ends = child.all("call_ended", "late_result") if child and child.errand else ()
            if len(ends) == 1 and "doubt" in ends[0] and ("settle", other) not in books.tried:
                yield f"{run.id} undid {item}, and had not asked what became of {other}"


def retries_redo_what_was_undone(evidence):
    """As new work: a key that was used before would let the other side answer from its cache."""
    for run, record, verb, item, child, books in _walk(evidence):
        if verb is None and (old := books.undone.get(item)):
            keys = {entry.key for entry in evidence.ledger if entry.run == old.id}
            if child.thread == old.thread or any(
                x.run == child.id and x.key in keys for x in evidence.ledger
            ):
                yield f"{run.id} did {item} again with the thread or the key of what was undone"
        for name, _ in books.undone if verb == "end" and record["reason"] == "answer" else ():
            if not any(x["node"] == name for x in run.all("node_ended")):
                yield f"{run.id} completed, and {name} had been undone and was not done again"
            elif books.nodes[name]["kind"] == "tool" and any(
                (x["node"], x["status"]) == (name, "completed") for x in run.all("node_ended")
            ):
                yield f"{name} of {run.id} had been undone, and completed with no new call"
