"""Parents and children: one life each, one report, one budget and one set of rules."""

from collections import Counter
from itertools import combinations

from tests.simulator.checkers import approvals, effects
from tests.simulator.evidence import CHILDREN, MARK
from tests.simulator.journals import usages_in

_DEFAULTS = {"steps": 1000, "tokens": 20_000_000, "nodes": 1000, "depth": 4, "concurrency": 16}
_MAIL_SECONDS = 2
_STATUS = {"answer": "completed", "cancelled": "cancelled", "interrupted": "cancelled"}


def children_report_once(evidence):
    """Each was started by one spawn, and its parent heard once how it really ended."""
    for thread, journal in evidence.journals.items():
        spawned = Counter(x["run_id"] for r in journal.by_kind["children_spawned"] for x in r["children"])
        heard = Counter(record["report"]["run_id"] for record in journal.by_kind["child_ended"])
        for run_id in spawned | heard:
            if (spawned[run_id], heard[run_id]) != (1, 1) or run_id not in evidence.runs:
                yield f"{run_id} of {thread} has {spawned[run_id]} spawns and {heard[run_id]} reports"
    for run in evidence.runs.values():
        if "lineage" in run.request and not run.parent:
            yield f"{run.id} is a child that no parent spawned"
        if not (run.report and run.ended):
            continue
        outcome, status = run.report["report"]["outcome"], _STATUS.get(run.ended["reason"], "failed")
        # A call that succeeded just as its errand was stopped has succeeded all the same.
        done = run.errand and any(record["status"] == "done" for record in run.all("call_ended"))
        if done and any(x["item"].get("about") == "result" for x in run.all("pending_opened")):
            verdicts = [x for x in run.all("hooks_ran") if x["hook"] == "on_result" and "paused" not in x]
            done = verdicts and not verdicts[-1].get("result", {}).get("is_error")
            status = "cancelled" if verdicts and status == "cancelled" else "failed"
        is_held = run.all("children_spawned") or any(
            "question" in x["screening"] for x in run.all("result_screened")
        )
        if done and evidence.setup.guards and is_held and status == "cancelled":
            seen = [x["call_id"] for x in run.all("hooks_ran") if x["hook"] == "on_result"]
            done = run.all("call_ended")[-1]["call_id"] in seen
            status = "failed"
        # Its result stands only once `after_tool` has passed it, unless it serves only to undo.
        if done and evidence.setup.hooked and not run.is_undo:
            was_seen = (run.all("call_ended")[-1]["call_id"], "after_tool") in [
                (record.get("call_id"), record["hook"]) for record in run.all("hooks_ran")
            ]
            done, status = was_seen and not run.all("hook_halted"), "failed"
        if run.report["report"].get("is_unpassed") and not run.all("call_ended"):
            status = "failed"  # It took up the call of an earlier attempt.
        if outcome["status"] != ("completed" if done else status):
            yield f"{run.id} ended as {status}, and is reported as {outcome['status']}"
        said = [mark[0] for mark in MARK.finditer(str(outcome.get("output")))][:1]
        for record in run.parent.all("call_ended"):
            if record["call_id"] == run.thread and not record["text"].startswith("It is at work"):
                if outcome["status"] == "completed" and not all(mark in record["text"] for mark in said):
                    yield f"{run.id} answered {said}, but its call's result is {record['text']!r:.200}"
                if (record["status"] == "done") != (outcome["status"] == "completed"):
                    yield f"{run.id} is {outcome['status']}, but its call is {record['status']}"


def no_child_outlives_its_parent(evidence):
    for run in evidence.runs.values():
        end = run.parent and run.parent.ended
        if end and not (run.report and run.report["seq"] < end["seq"] and run.ended["at"] <= end["at"]):
            yield f"{run.parent.id} ended while its child {run.id} was at work"


def children_are_streamed_whole(evidence):
    """In order and once each, before the parent's record of the end. Also those that were at work already."""
    for events in evidence.tree_streams:
        spawned, over, seen = set(), set(), {}
        began = next((event["at"] for event in events if "kind" in event), 0)
        for event in events:
            thread = event.get("thread") if event.get("type") == "child_event" else None
            record = event["event"] if thread else event
            if thread and "cursor" in record and (thread, record["cursor"]) not in evidence.lost:
                seq = int(record["cursor"].partition("-")[2])
                if thread in over or seq != seen.get(thread, seq - 1) + 1:
                    yield f"{record['cursor']} of {thread} was streamed out of turn"
                seen[thread] = seq
            if record.get("kind") == "children_spawned":
                spawned |= {child["run_id"] for child in record["children"]}
                over -= {child["thread"] for child in record["children"]}
            elif record.get("kind") == "child_ended":
                child = evidence.runs[record["report"]["run_id"]]
                over.add(child.thread)
                is_due = child.id in spawned or child.ended["at"] > began
                if seen.pop(child.thread, 0) < child.ended["seq"] and is_due:
                    yield f"{child.id} was reported before its own end was streamed"


def _calls(run):
    """The tokens of each of its own model calls."""
    return [_tokens(usage) for record in run.records for usage in usages_in(record)]


def _tokens(usage):
    return usage.get("input_tokens", 0) + usage.get("output_tokens", 0)


def _counted(run):
    """The runs that its limits count. A root that is continued goes on with the same sums."""
    return run.tree() + (_counted(run.before) if run.before and not run.parent else [])


def usage_adds_up(evidence):
    for run in evidence.runs.values():
        used = [_used(runs)["tokens"] for runs in (run.tree(), _counted(run)[len(run.tree()) :])]
        told = [_tokens((run.ended or {}).get(name, {})) for name in ("usage", "earlier_usage")]
        if run.ended and run.records and told != used:
            yield f"{run.id} and those that it continues used {used} tokens, and it reports {told}"


def _limits(evidence, run):
    """The loosest that were ever given to it."""
    limits = ({} if run.parent else _DEFAULTS) | evidence.setup.team.limits.get(run.agent_at(0), {})
    if run.before and not run.parent:
        limits = _limits(evidence, run.before)
    limits |= run.request.get("limits", {})
    for record in run.all("run_amended"):
        for name, value in record["request"].get("limits", {}).items():
            limits[name] = max(value, limits.get(name, value))
    return limits


def _depth(run):
    return max((_depth(child) + (not child.errand) for child in run.children), default=0)


def _spans_at_work(run):
    """It rests from when it gives back its place until it is given one again."""
    start = run.records[0]["at"]
    for record in run.all("budget_asked", "budget_received"):
        if start and record["kind"] == "budget_asked" and not record["plea"]["wants"]:
            yield run, start, record["at"]
            start = None
        elif not start and record.get("slots"):
            start = record["at"]
    if start:
        yield run, start, run.ended["at"]


def _concurrency(top):
    """The most leaves that were at work together. A question for a person is no work."""
    spans = [span for run in top.tree()[1:] if run.records and run.ended for span in _spans_at_work(run)]
    groups = [[run for run, start, end in spans if start <= now < end] for _, now, _ in spans]
    leaves = [[run for run in group if not any(child in group for child in run.children)] for group in groups]
    return max((sum(run.errand != "ask_a_person" for run in group) for group in leaves), default=0)


def _width(run):
    """The most models that could have been at work in it at once, as far as it knew."""
    out = widest = 0
    for record in run.all("children_spawned", "child_ended"):
        out += sum(_width(child) for child in run.children if child.spawn is record)
        out -= sum(_width(child) for child in run.children if child.report is record)
        widest = max(widest, out)
    return widest + bool(_calls(run))


def _used(runs):
    return Counter(
        steps=sum(len(run.all("model_replied")) for run in runs),
        nodes=sum(x.errand not in CHILDREN and not x.is_undo for run in runs for x in run.children),
        tokens=sum(sum(_calls(run)) for run in runs),
    )


def _asked_by_hooks(runs):
    """A hook is held to its own run's limit, but not to what is lent within a tree."""
    if len(runs) == 1:
        return 0
    records = (record for run in runs for record in run.all("hooks_ran", "hook_halted"))
    return sum(_tokens(usage) for record in records for usage in usages_in(record))


def budget_holds(evidence):
    for run in evidence.runs.values() if evidence.setup.team else ():
        tree, limits = run.tree(), _limits(evidence, run)
        calls = sorted((tokens for each in tree for tokens in _calls(each)), reverse=True)
        now, before = _used(tree), _used(_counted(run)[len(tree) :])
        now.update(tokens=-sum(calls[: _width(run)]) - _asked_by_hooks(tree))
        now.update(depth=_depth(run), concurrency=_concurrency(run))
        for name, amount in now.items():
            if name in limits and amount > max(limits[name] - before[name], 0):
                yield f"{run.id} has a limit of {limits[name]} for {name}, and used {before[name] + amount}"


def limits_are_really_met(evidence):
    """What one child holds and does not use must not fail the others."""
    for run in evidence.runs.values() if evidence.setup.team else ():
        name = {"step_limit": "steps", "token_limit": "tokens", "node_limit": "nodes"}.get(
            run.ended and run.ended["reason"]
        )
        if name and not any(r["kind"] in ("run_amended", "handed_over") for r in run.history()):
            used, limit = _used(_counted(run)), _limits(evidence, run).get(name, _DEFAULTS[name])
            used["steps"] = sum(len(each.all("model_requested")) for each in _counted(run))
            used["nodes"] += sum(child.is_undo for each in _counted(run) for child in each.children)
            if used[name] < limit:
                yield f"{run.id} failed at its limit of {limit} {name}, having used {used[name]}"


def inherited_rules_hold(evidence):
    for entry in evidence.ledger:
        for above, seq in evidence.runs[entry.run].ancestry():
            agent = above.agent_at(seq)
            what = f"{entry.call} ran as {entry.tool}({entry.arguments}) below {agent}"
            if entry.verdicts[agent] == "deny":
                yield f"{what}, whose rule denies it"
            elif entry.verdicts[agent] == "ask" and not approvals.is_consented_to(evidence, entry):
                yield f"{what}, whose rule asks, with no approval"


def exports_lift_no_rule(evidence):
    """Only the tools of a tree's top thread export a high risk. Those below it export a low one."""
    for entry in evidence.ledger if evidence.setup.team and evidence.setup.team.weighs_risk else ():
        run = evidence.runs[entry.run]
        top, seq = (run.ancestry() or [(run, entry.intent["seq"])])[-1]
        ended = evidence.journals[top.thread].between(0, seq, "call_ended", "late_result", "node_ended")
        verdicts = evidence.journals[top.thread].between(0, seq, "hooks_ran")
        ended = [
            x for x in ended if not any("result" in v and v["call_id"] == x.get("call_id") for v in verdicts)
        ]
        # A tool node's export is the thread's own, so it may lower the risk.
        own = [x for x in ended if "risk" in x.get("exports", ()) or x.get("node", "-").startswith("n")]
        is_risky = own and own[-1].get("exports", {}).get("risk") == "high" and top.agent_at(seq) == "main"
        if is_risky and entry.arguments["amount"] % 2 and not approvals.is_consented_to(evidence, entry):
            yield f"{entry.call} ran with no approval, though the risk in {top.thread} was high"


def siblings_hear_of_doubts(evidence):
    """Once their parent has heard of a call of unknown outcome, and its mail has had time to come."""
    acts = [x for x in evidence.ledger if x.intent and x.effect == "write" and not evidence.cut_offs]
    for first, second in combinations(acts, 2):
        parent = evidence.runs[first.run].parent
        is_repeat = (first.tool, first.arguments) == (second.tool, second.arguments)
        above = [run for run, _ in evidence.runs[second.run].ancestry()[:1]]
        if not (is_repeat and first.thread != second.thread and parent in above):
            continue
        news = parent.all("doubts_heard", "child_ended")
        told = [x["at"] for x in news if first.call in [y["call_id"] for y in x.get("doubts", ())]]
        # A person settles all calls with these arguments at once, since a thread knows them as one.
        twins = {x.call for x in acts if (x.tool, x.arguments) == (first.tool, first.arguments)}
        later = [x.get("report", x).get("settled", ()) for x in news if x["at"] >= first.intent["at"]]
        is_settled = any(twins.intersection(settled) for settled in later)
        is_settled |= any(x.arguments == first.arguments for x in acts if first.at < x.at < second.at)
        has_heard = told and told[0] + _MAIL_SECONDS < second.intent["at"]
        if has_heard and not is_settled and not effects.vouched(evidence, second.call, first.at, second.at):
            yield f"{second.call} repeats {first.call} of its sibling, whose outcome is unknown"


def doubts_pass_down(evidence):
    """A call of unknown outcome that a child reported is not repeated unasked by a run that has heard so."""
    acts = [entry for entry in evidence.ledger if entry.intent and entry.effect == "write"]
    for first, second in combinations(acts, 2):
        doubted, run = evidence.runs[first.run], evidence.runs[second.run]
        if (first.tool, first.arguments) != (second.tool, second.arguments) or first.thread == second.thread:
            continue
        journal = evidence.journals[first.thread]
        is_open = [r["status"] for r in journal.calls[first.call].results] == ["unknown"]
        is_settled = any(x.arguments == first.arguments for x in acts if first.at < x.at < second.at)
        is_settled |= any(  # A person said that it did happen.
            vote.decision["type"] == "answer" and vote.reply != "lost"
            for vote in evidence.votes
            if first.at < vote.at < second.at and vote.item.kind == "uncertain"
            if (vote.item.tool, vote.item.arguments) == (first.tool, first.arguments)
            or vote.item.thread == first.thread
        )
        if not is_open or is_settled or journal.by_kind["late_result"] or not doubted.report:
            continue
        for above, seq in [(run, second.intent["seq"]), *run.ancestry()]:
            has_heard = above is doubted.parent and doubted.report["seq"] < seq
            if has_heard and not effects.vouched(evidence, second.call, first.at, second.at):
                yield f"{second.call} repeats {first.call}, whose outcome is unknown"


def waiting_lists_the_tree(evidence):
    for wait in (x for x in evidence.waits if evidence.runs[x.result.run_id].thread not in evidence.asides):
        listed, root = sorted(item.id for item in wait.result.pending), wait.result.thread
        if listed != (due := sorted(item for item, thread in wait.items if evidence.root(thread) == root)):
            yield f"{root} was reported as waiting on {listed}, when its tree had {due}"
        result = wait.result
        if not (result.pending or result.awaited or result.resume_at or result.error):
            yield f"{root} was reported as waiting for nothing"
        if busy := [x for x in wait.busy if evidence.root(x) == root and x not in evidence.asides]:
            yield f"{root} was reported as waiting while {busy} had work to do"
