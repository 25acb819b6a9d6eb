"""Nodes and phases: each in its turn, and none twice."""

import json
import re
from collections import Counter

from tests.simulator.checkers import effects


def _needs(node, nodes):
    bound = re.findall(r"\$\{(\w+)", json.dumps(node))
    return [name for name in (*node.get("after", ()), *bound) if name in nodes]


def _spoilt_by_an_undo(evidence, run, record, nodes):
    """The undone node, and those after it that only read, each with the threads that may run anew."""
    yield record["node"], ()
    spawns = [x for x in run.history() if x["kind"] == "children_spawned" and x["seq"] < record["seq"]]
    children, after = [child for x in spawns for child in x["children"]], [record["node"]]
    for name, node in nodes.items():
        if any(need in after for need in _needs(node, nodes)):
            after.append(name)
            own = [evidence.runs[child["run_id"]] for child in children if child["node"] == name]
            below = {each.id for child in own for each in child.tree()}
            has_acted = any(x.acted and x.outcome == "success" and x.run in below for x in evidence.ledger)
            if not (has_acted or node["kind"] in ("ask", "event")):
                yield name, [child.thread for child in own]


def _graph_records(evidence):
    """Each record, with how the nodes of its run stood before it."""
    for run in evidence.runs.values():
        nodes, status, done, step = {}, {}, set(), None
        for record in run.history():
            if record["run"] == run.id:
                yield run, record, nodes, status, done
            if record["kind"] == "nodes_added":
                nodes |= {node["id"]: node for node in record.get("nodes", ())}
                for name in (*record.get("reopened", ()), *(node["id"] for node in record.get("nodes", ()))):
                    if status.pop(name, None) == "completed" and nodes[name]["kind"] not in ("reduce", "map"):
                        done.add(name)
            elif record["kind"] == "undo_step_added":
                nodes[record["step"]["id"]] = record["step"]
                status.pop(record["step"]["id"], None)
                done.discard((step := record)["thread"])
            elif record["kind"] == "undo_step_ended" and not ("error" in record or "settles" in step):
                for name, threads in _spoilt_by_an_undo(evidence, run, record, nodes):
                    status[name] = "cancelled" if status.get(name) == "completed" else status.get(name)
                    done.difference_update(threads)
            elif record["kind"] == "node_started":
                status[record["node"]] = "running"
            elif record["kind"] == "node_ended":
                status[record["node"]] = record["status"]
            elif record["kind"] == "child_ended" and record["report"]["outcome"]["status"] == "completed":
                done.add(record["report"]["thread"])


def nodes_wait_their_turn(evidence):
    for run, record, nodes, status, _ in _graph_records(evidence):
        if record["kind"] == "node_started":
            node = nodes[record["node"]]
            enough = ("completed", *(("failed", "skipped", "cancelled") if node.get("partial") else ()))
            for need in (needs := list(_needs(node, nodes))):
                if status.get(need) == "completed" and not nodes[need].get("partial"):  # A retry may keep it.
                    needs += [x for x in _needs(nodes[need], nodes) if x not in needs]
                if status.get(need) not in enough:
                    yield f"{node['id']} of {run.id} started while {need} was {status.get(need, 'waiting')}"
        elif record["kind"] == "children_spawned" and status.get(record["children"][0]["node"]) != "running":
            yield f"{run.id} spawned a child for {record['children'][0]['node']}, which is not running"
        elif record["kind"] == "nodes_added" and "_spoilt" in str(record):
            yield f"{run.id} took a graph that is invalid"
        elif record["kind"] == "workflow_begun" and run.request.get("run_mode") == "internal_wake":
            yield from [] if run.parent else [f"the workflow {run.id} was started by a notice"]
        elif record is run.ended and (unended := [x for x in nodes if status.get(x) in (None, "running")]):
            yield f"{run.id} ended before its nodes {unended}"


def completed_work_stands(evidence):
    """Only a reduce runs again, and then on fresh values. A map may gain items."""
    for run, record, nodes, status, done in _graph_records(evidence):
        if record["kind"] == "node_started" and (record["node"] in done or record["node"] in status):
            yield f"{record['node']} of {run.id} was started again"
        for child in record["children"] if record["kind"] == "children_spawned" else ():
            node = nodes[child["node"]]
            is_judge = node["kind"] == "best_of" and child.get("index") == node["times"]
            if child["thread"] in done and node["kind"] != "reduce" and not is_judge:
                yield f"{child['thread']} had completed, and was run again"
        if record["kind"] == "call_ended" and run.errand == "gather" and record["status"] == "done":
            given = [result is not None for result in run.request["input"]["results"]]
            if (made := evidence.journals[run.thread].calls[record["call_id"]].value) != given:
                yield f"{run.id} was given {given}, and reduced {made}"


def _latest_errand(evidence, run, node, seq):
    """Of a tool node, as of this record."""
    spawns = [x for x in run.history() if x["kind"] == "children_spawned" and x["seq"] < seq]
    children = [child for x in spawns for child in x["children"] if child["node"] == node]
    return evidence.runs.get(children[-1]["run_id"]) if children else None


def unknown_is_no_failure(evidence):
    for run, record, nodes, status, _ in _graph_records(evidence):
        for need in _needs(nodes[record["node"]], nodes) if record["kind"] == "node_started" else ():
            is_spoilt = nodes[need]["kind"] == "tool" and status[need] in ("failed", "cancelled")
            errand = is_spoilt and _latest_errand(evidence, run, need, record["seq"])
            ends = errand.all("call_ended", "late_result") if errand else ()
            if len(ends) == 1 and "doubt" in ends[0]:
                yield f"{record['node']} of {run.id} started, though the outcome of {need} is unknown"


def retries_ask_after_a_fallback(evidence):
    """A `partial` node that acted on a failure may have undone what the failed node builds on."""
    for run, record, nodes, status, _ in _graph_records(evidence):
        for name in record.get("reopened", ()) if record["kind"] == "nodes_added" else ():
            after = [x for x in nodes if name in _needs(nodes[x], nodes) and status.get(x) == "completed"]
            after = [x for x in after if nodes[x].get("partial")]  # Any other came after a success.
            fallbacks = [_latest_errand(evidence, run, x, record["seq"]) for x in after]
            fallbacks = [x.id for x in fallbacks if x and x.errand]
            acted = [x for x in evidence.ledger if x.run in fallbacks and x.acted and x.outcome == "success"]
            retried = _latest_errand(evidence, run, name, run.records[-1]["seq"])
            is_new = retried and retried.spawn["seq"] > record["seq"] and nodes[name]["kind"] == "tool"
            for entry in evidence.ledger if acted and is_new and status[name] == "failed" else ():
                is_due = entry.run == retried.id and entry.effect == "write"
                if is_due and not effects.was_asked(evidence, entry, 0):
                    yield f"{name} of {run.id} was retried unasked, after {acted[0].call} had covered for it"


def no_message_runs_a_workflow_again(evidence):
    for journal in evidence.journals.values():
        begun = {record["run"]: record["seq"] for record in journal.by_kind["workflow_begun"]}
        for record in journal.by_kind["request_accepted"]:
            request, before = record["request"], evidence.runs.get(record["run"])
            is_chat = request.get("messages") and request.get("on_busy") != "interrupt"
            if not (is_chat and "start_at" not in request and record["run_id"] in begun and before):
                continue
            ended = before.ended["seq"] if before.ended else record["seq"]
            # Mail that was read just before the end is judged only after it.
            was_open = begun.get(before.id, ended) < record["seq"] and record["at"] < before.ended["at"]
            if was_open and record["seq"] < ended:
                yield f"{record['run_id']} ran the workflow again, on a message sent during {before.id}"


def signals_are_used_once(evidence):
    for thread, value in evidence.signals:
        if (
            count := [r["value"] for r in evidence.journals[thread].by_kind["event_received"]].count(value)
        ) != 1:
            yield f"the signal {value} was acknowledged, and is stored {count} times"
    used = Counter()
    ends = [(record, run, nodes) for run, record, nodes, *_ in _graph_records(evidence)]
    for record, run, nodes in sorted(ends, key=lambda end: end[0]["seq"]):
        is_met = record["kind"] == "node_ended" and record["status"] == "completed"
        if is_met and nodes[record["node"]]["kind"] == "event":
            used[run.thread] += 1
            if used[run.thread] > len(
                evidence.journals[run.thread].between(0, record["seq"], "event_received")
            ):
                yield f"{record['node']} of {run.id} completed with no signal left for it"


def _unpassed(evidence, run, seq):
    passed = []
    for record in run.history():
        if record["seq"] < seq and record["kind"] == "handed_over":
            passed.clear()
        elif record["seq"] < seq and record["kind"] == "milestone_judged" and record["passed"]:
            passed.append(record["phase"])
        elif record["seq"] < seq and record["kind"] == "phase_begun":
            passed = [phase for phase in passed if phase != record["phase"]]
    phases = (
        ()
        if run.errand or run.thread in evidence.asides
        else evidence.setup.team.phases.get(run.agent_at(seq), ())
    )
    return [phase for phase in phases if phase.id not in passed]


def phases_are_passed(evidence):
    """In order, with their evidence, on a verifier's word, and before the run completes or is handed over."""
    for run in evidence.runs.values() if evidence.setup.team else ():
        exported = set()
        for record in run.history():
            if record["kind"] == "phase_begun":
                exported.clear()
            exported.update(
                record.get("exports", record.get("report", {}).get("outcome", {}).get("exports", ()))
            )
            passes = record["kind"] == "milestone_judged" and record["passed"]
            leaves = record["kind"] == "handed_over" or (record is run.ended and record["reason"] == "answer")
            if record["run"] != run.id or not (passes or leaves):
                continue
            due = _unpassed(evidence, run, record["seq"])
            if leaves and due:
                yield f"{run.id} came to {record['kind']} with {due[0].id} unpassed"
            elif passes and (not due or due[0].id != record["phase"]):
                yield f"{run.id} passed {record['phase']} out of turn"
            elif passes and not exported.issuperset(due[0].evidence):
                yield f"{run.id} passed {due[0].id} without {due[0].evidence}"
            elif passes and (run.id, due[0].id, True) not in evidence.judgements:
                yield f"{run.id} passed {due[0].id}, and no verifier said so"


def locked_tools_do_not_run(evidence):
    if not evidence.setup.team:
        return
    uses = [(evidence.runs[x.run], x.tool, x.intent["seq"]) for x in evidence.ledger if x.intent]
    for child in evidence.runs.values():
        if child.parent and child.records and not child.errand:
            uses.append((child.parent, child.agent_at(0), child.spawn["seq"]))
    for run, name, seq in uses:
        for above, then in [(run, seq), *run.ancestry()]:
            if any(name in phase.unlocks for phase in _unpassed(evidence, above, then)):
                yield f"{name} ran in {run.id}, while a phase of {above.id} locked it"
