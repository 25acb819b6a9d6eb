"""What the tools did, by their own ledger, against what was allowed and what was reported."""

from itertools import pairwise

from tests.simulator.evidence import BUILT_IN_READS, BUILT_IN_TOOLS, CHILDREN, NODE_TOOLS, TEAM_TOOLS

_SAFE_TO_REPEAT = ("retryable", "question", "approval")


def vouched(evidence, call, after, before):
    """A person said `Retry` in between, and was not told that they lost."""
    return any(
        vote.item.call_id == call and vote.decision["type"] == "retry" and after < vote.at < before
        for vote in evidence.votes
        if vote.reply != "lost"
    )


def no_silent_repeat(evidence):
    for call, entries in evidence.entries_by_call().items():
        for first, second in pairwise(entry for entry in entries if entry.effect != "read"):
            if first.effect == second.effect == "idempotent":
                # One that has done nothing yet may take the key of a sibling's call of unknown outcome.
                if first.key != second.key and first.outcome not in _SAFE_TO_REPEAT:
                    yield f"{call} ran with the key {first.key}, then with {second.key}"
                if first.arguments == second.arguments:
                    continue
            tool_said_so = first.outcome in _SAFE_TO_REPEAT and first.ended_at < second.at
            reconciled = any(
                found.call == call and found.verdict == "absent" and first.at < found.at < second.at
                for found in evidence.reconciliations
            )
            if not (tool_said_so or reconciled or vouched(evidence, call, first.at, second.at)):
                yield f"{call} ({first.tool}) was started again, and nobody had said that this is safe"
    uses = {}
    for entry in evidence.ledger:
        use = (evidence.root(entry.thread), entry.arguments["op"])
        if entry.effect != "read" and uses.setdefault(entry.key, use) != use:
            yield f"the key {entry.key} served both {uses[entry.key]} and {use}"


def no_repeat_of_a_doubt(evidence):
    """A new call that repeats one of unknown outcome needs a person's word, or else the same key."""
    by_call = evidence.entries_by_call()
    for call, (entry, *_) in by_call.items():
        journal, doubted, settled = evidence.journals[entry.thread], None, []
        for record in journal.records[: entry.intent["seq"]] if entry.effect != "read" else ():
            if record["kind"] == "model_requested" and doubted and doubted.call in settled:
                doubted = None  # A relative has settled it, and now the model is told.
            settled += record.get("settled", ()) if record["kind"] == "doubts_heard" else ()
            if record["kind"] not in ("call_ended", "late_result"):
                continue
            if (other := journal.calls.get(record["call_id"])) and other.op == entry.arguments["op"]:
                if record.get("status") == "unknown":
                    doubted = by_call.get(other.id, [None])[-1]
                elif record.get("status", "done") == "done":
                    doubted = None
        if doubted and doubted.acted and doubted.arguments == entry.arguments:
            same_key = doubted.effect == entry.effect == "idempotent" and doubted.key == entry.key
            if not same_key and not vouched(evidence, call, doubted.at, entry.at):
                yield f"{call} repeats {doubted.call}, whose outcome is unknown"


def intent_first(evidence):
    for entry in evidence.ledger:
        if entry.intent is None:
            yield f"{entry.tool} was entered for {entry.key} with no intent stored"
        elif entry.effect != "read" and not evidence.journals[entry.thread].holds(entry.intent):
            yield f"{entry.call} ({entry.tool}) was entered, and its intent was then lost"


def never_replayed(evidence):
    for call, entries in evidence.entries_by_call().items():
        entries = [entry for entry in entries if not (entry.is_displaced and entry.effect == "read")]
        if any(entry.had_result for entry in entries):
            yield f"{call} was entered after it had its result"
        if len({entry.intent["cursor"] for entry in entries}) < len(entries):
            yield f"{call} was entered twice on one intent"


def displaced_owners_enter_nothing(evidence):
    for entry in evidence.ledger:
        if entry.is_displaced and entry.effect != "read":
            yield f"{entry.call} ({entry.tool}) was entered by a process that did not hold its thread"


def _has_a_caution(run, journal):
    """So has a step that undoes a node, once a call of it has failed."""
    is_cautioned = "caution" in run.request.get("lineage", ()) or (run.is_undo and run.all("call_ended"))
    is_cautioned = is_cautioned or any(
        {"dropped_effects", "is_restored"} & x.keys() for x in journal.by_kind["thread_forked"]
    )
    return is_cautioned or journal.between(0, None, "thread_restored", "ids_renewed", "rewound")


def was_asked(evidence, entry, after):
    """A person decided one of its call's items, after this record of its thread."""
    journal = evidence.journals[entry.thread]
    closings = [journal.closings.get(x["item"]["id"], {}) for x in journal.calls[entry.call].items]
    return any(x.get("decision") and after < x["seq"] < entry.intent["seq"] for x in closings)


def restored_runs_ask_first(evidence):
    """So do the children that they start."""
    for entry in evidence.ledger:
        run = evidence.runs[entry.run]
        for above, seq in [(run, entry.intent["seq"]), *run.ancestry()] if entry.effect == "write" else ():
            journal = evidence.journals[above.thread]
            accepted = next(x for x in journal.by_kind["request_accepted"] if x["run_id"] == above.id)
            for record in journal.between(accepted["seq"], seq, "thread_restored"):
                if not was_asked(evidence, entry, record["seq"] if above is run else 0):
                    yield f"{entry.call} ({entry.tool}) ran unasked, after {above.thread} was restored"


def abandoned_runs_give_way(evidence):
    """Once its caller has left and a new message is queued, a run starts nothing with effects."""
    for journal in evidence.journals.values():
        abandoned, messages = set(), set()
        for record in journal.records:
            kind, run_id, request = record["kind"], record.get("run_id"), record.get("request", {})
            if kind == "run_abandoned":
                (abandoned.discard if record.get("is_over") else abandoned.add)(run_id)
            elif kind == "undo_begun":  # It has given way, and starts only the steps that undo it.
                abandoned.discard(record["run"])
            elif kind == "request_accepted" and "message " in str(request.get("messages")):
                messages |= set() if "start_at" in request or "run_mode" in request else {run_id}
            elif kind in ("run_started", "request_joined", "run_ended"):
                messages.discard(run_id)
            acts = kind == "children_spawned" or (kind == "call_started" and record.get("effect") != "read")
            if acts and messages and record["run"] in abandoned:
                yield f"run {record['run']} had lost its caller, and came to {kind} before {sorted(messages)}"


def each_run_has_its_own_callers_variables(evidence):
    for entry in evidence.ledger:
        run = evidence.runs[entry.run]
        top = run.ancestry()[-1][0] if run.parent else run
        if entry.caller and entry.caller not in str(top.request):
            yield f"{entry.call} of run {top.id} had the context variables of the sender of {entry.caller}"


def uncertain_only_after_an_intent(evidence):
    for journal in evidence.journals.values():
        for call in journal.calls.values():
            doubts = [r for r in call.items if r["item"]["kind"] == "uncertain" and "twin" not in r]
            doubts = [r for r in doubts if not _has_a_caution(evidence.runs[r["run"]], journal)]
            for record in doubts + [r for r in call.results if r["status"] == "unknown"]:
                if not call.intents or call.intents[0]["seq"] > record["seq"]:
                    yield f"{call.id} is reported as uncertain, but has no intent"


def reports_are_true(evidence):
    """A call reported as not run did not act, and one reported as done has its own result."""
    by_call = evidence.entries_by_call()
    for journal in evidence.journals.values():
        for call in journal.calls.values():
            if not call.results or call.tool in BUILT_IN_TOOLS + TEAM_TOOLS + NODE_TOOLS:
                continue
            entries, status, text = by_call.get(call.id, []), *map(call.results[0].get, ("status", "text"))
            text += str(call.value or "")
            acted = [entry for entry in entries if entry.acted]
            # A tool that returns `Error` speaks for its earlier attempts too.
            own_word = status == "error" and entries and entries[-1].outcome == "error"
            # `reconcile` can miss an attempt that is still under way. The model is told when that ends.
            heard = {x["action_id"].rpartition(".")[0] for x in journal.by_kind["attempt_heard"]}
            missed = {x["call_id"] for x in journal.by_kind["call_deferred"] if x["source"] == "reconcile"}
            own_word = own_word or call.id in heard & missed
            if status in ("not_started", "denied", "error") and acted and not own_word:
                yield f"{call.id} took effect, but is reported as {status}: {text}"
            if status == "done" and not any(word in text for word in _true_results(evidence, call, entries)):
                yield f"{call.id} is reported as done, with a result that nobody gave: {text}"
            for entry in entries:
                undisturbed = entry.outcome == "success" and not entry.disturbed and entry.process.is_open
                undisturbed &= not evidence.may_be_withheld(entry)
                if undisturbed and status != "done" and not _came_too_late(journal, entry, entries):
                    yield f"{call.id} succeeded in a process that lived on, but is reported as {status}"


def _came_too_late(journal, entry, entries):
    """Whoever took the thread over may have made the call again, or closed it. The model is then told."""
    is_told = any(record["call_id"] == entry.call for record in journal.by_kind["late_result"])
    return entry.process.was_taken_for_dead and (
        is_told or entry.effect == "read" or entry is not entries[-1]
    )


def _true_results(evidence, call, entries):
    for entry in entries:
        if entry.outcome == "success":
            yield from (entry.receipt, "As before.")
    yield from (
        found.receipt for found in evidence.reconciliations if found.call == call.id and found.receipt
    )
    for vote in evidence.votes:
        if vote.item.call_id == call.id and vote.decision["type"] == "answer" and vote.reply != "lost":
            yield vote.decision["value"]


def calls_keep_their_order(evidence):
    """Only a read may overtake, and only another read."""
    for call_id, entries in evidence.entries_by_call().items():
        for entry in entries:
            call = evidence.journals[entry.thread].calls.get(call_id)
            for other in call.earlier if call else ():
                is_open = not other.results or other.results[0]["seq"] > entry.intent["seq"]
                reads = (*entry.reads, *BUILT_IN_READS, *CHILDREN, "pick")
                if is_open and not (entry.effect == "read" and other.tool in reads):
                    yield f"{call_id} ({entry.tool}) overtook {other.id} ({other.tool})"


def cancel_stops_the_run(evidence):
    for result in evidence.cancels:
        undoes = any(run.all("undo_begun") for run in evidence.runs[result.run_id].tree())
        if result.status == "waiting" and not undoes:
            yield f"`cancel` returned, and run {result.run_id} is still waiting"
    for journal in evidence.journals.values():
        for stop in journal.by_kind["run_interrupted"]:
            if evidence.runs[stop["run"]].is_undo and evidence.runs[stop["run"]].all("hook_halted"):
                continue  # A step of undoing that a hook stops asks a person.
            for record in journal.records[stop["seq"] :]:
                if record["kind"] == "undo_begun":
                    break  # From here on the run starts only the steps that undo it.
                starts = record["kind"] in (
                    "call_started",
                    "model_requested",
                    "pending_opened",
                    "children_spawned",
                )
                if starts and record["run"] == stop["run"]:
                    yield f"run {stop['run']} was stopped, and then came {record['kind']}"
