"""Holds the store's journals against the ledger. It reads the export as plain JSON, without the kernel."""

import json
from collections import Counter, defaultdict
from pathlib import Path

from stepwell import Runtime
from tests.kills import shop
from tests.kills.ledger import Ledger


class Hits:
    """Which kills hit a process at work: one that held a thread, or was in the middle of a request."""

    def __init__(self):
        self.working = set()
        self.holders = {}
        # The system uses a pid again, so a process is its pid and how many had it before.
        self._deaths, self._last_event = Counter(), {}

    def read(self, lines) -> None:
        for line in lines:
            process = line["pid"], self._deaths[line["pid"]]
            self._last_event[process] = line["event"]
            if line["event"] == "claim":
                self.holders[line["thread"], line["epoch"]] = process
                if line["crashed"] and (victim := self.holders.get((line["thread"], line["epoch"] - 1))):
                    self.working.add(victim)
            elif line["event"] == "killed":
                victim = line["victim"], self._deaths[line["victim"]]
                self._deaths[line["victim"]] += 1
                if self._last_event.get(victim) in ("submitting", "deciding"):
                    self.working.add(victim)

    def displaced(self) -> set:
        return {(pid, earlier) for pid, earlier in self.working if self._deaths[pid] <= earlier}


class Evidence:
    def __init__(self, lines, journals, histories, runs, unverified):
        self.lines, self.journals, self.histories, self.runs = lines, journals, histories, runs
        self.unverified = unverified
        self.hits = Hits()
        self.hits.read(lines)

    @classmethod
    async def gather(cls, folder: Path, store: str | None = None) -> "Evidence":
        ledger, journals, runs = Ledger(folder), {}, {}
        lines = ledger.read()
        ledger.close()
        async with Runtime(store=store or folder / "store.db") as runtime:
            async for text in runtime.export():
                line = json.loads(text)
                if line["type"] == "thread":
                    journal = journals[line["info"]["id"]] = []
                elif line["type"] == "record":
                    journal.append({**json.loads(line["body"]), "epoch": line["epoch"]})
                elif line["type"] == "run":
                    runs[line["row"]["id"]] = line["row"]
            histories = {thread: (await runtime.snapshot(thread)).messages for thread in journals}
            return cls(lines, journals, histories, runs, await runtime.verify())

    def events(self, event: str) -> list[dict]:
        return [line for line in self.lines if line["event"] == event]

    def records(self, kind: str) -> list[dict]:
        return [record for journal in self.journals.values() for record in journal if record["kind"] == kind]

    def problems(self) -> list[str]:
        return [
            *(line["text"] for line in self.events("problem")),
            *self.unverified,
            *(f"Process {pid} lost a thread while it was alive." for pid, _ in self.hits.displaced()),
            *self._lost_requests(),
            *self._lost_decisions(),
            *self._repeats(),
            *self._untrue_results(),
            *self._unfounded_doubts(),
            *self._untold(),
        ]

    def figures(self) -> dict[str, int]:
        mid_call = set()
        for thread, journal in self.journals.items():
            epochs = {}
            for record in journal:
                if record["kind"] == "call_started":
                    epochs[record["call_id"]] = record["epoch"]
                elif record["kind"] == "call_faulted" and record["fault"]["cause"] == "crash":
                    mid_call.add(self.hits.holders.get((thread, epochs.get(record["call_id"]))))
        sides = Counter(line["side"] for line in self.events("self-kill"))
        items = Counter(record["item"]["kind"] for record in self.records("pending_opened"))
        return {
            "kills": len(self.events("killed")),
            "kills of a working process": len(self.hits.working),
            "kills between an intent and its result": len(mid_call & self.hits.working),
            "self-inflicted before the effect": sides["before"],
            "self-inflicted after the effect": sides["after"],
            "threads": len(self.journals),
            "acknowledged requests": len(self.events("submitted")),
            "acknowledged decisions": len({line["id"] for line in self.events("decided")}),
            "writes that took effect": sum(line["tool"] in shop.WRITES for line in self.events("effect")),
            "uncertain items": items["uncertain"],
            "reconciles": len(self.records("reconcile_started")),
            "crash loops": sum(run.get("reason") == "crash_loop" for run in self.runs.values()),
        }

    def _lost_requests(self):
        for line in self.events("submitted"):
            job, history, run = (
                line["job"],
                self.histories.get(line["thread"], ()),
                self.runs.get(line["run_id"], {}),
            )
            run = self.runs.get(run.get("joined"), run)
            if run.get("reason") not in ("answer", "crash_loop"):
                yield f"The acknowledged run {job} did not finish: {run}"
            if (copies := shop.jobs_in(history).count(job)) != 1:
                yield f"The acknowledged message {job} is in its thread {copies} times."
            made = Counter(json.loads(part.arguments)["ref"] for turn in history for part in turn.calls)
            if any(made[ref] != 1 for step in shop.plan(job) for _, ref in step):
                yield f"The calls of job {job} were not each made once."
        for thread, history in self.histories.items():
            if shop.flaw(history[:-1]) or history[-1].text != "All done.":
                yield f"Thread {thread} does not end with a valid answer."

    def _lost_decisions(self):
        stored = {record["item_id"]: record.get("decision", {}) for record in self.records("pending_closed")}
        for line in self.events("decided"):
            decision = stored.get(line["id"], {})
            amount = decision.get("arguments", {"amount": 10})["amount"] if line["amount"] else None
            if (decision.get("type"), amount) != (line["decision"].lower(), line["amount"]):
                yield f"The acknowledged decision on {line['id']} is lost: the journal has {decision}."

    def _repeats(self):
        """In the ledger's order. A person's word is there from just before it is sent."""
        stored = {record["item_id"]: record.get("decision", {}) for record in self.records("pending_closed")}
        started, acted, approved, keys, vouched = set(), set(), defaultdict(set), {}, set()
        for line in self.lines:
            event, ref = line["event"], line.get("ref")
            if event == "cleared":
                started.discard(ref)
            elif event == "deciding" and stored.get(line["id"], {}).get("type") == line["decision"].lower():
                if line["decision"] == "Approve":
                    approved[ref].add(stored[line["id"]].get("arguments", {"amount": 10})["amount"])
                elif line["decision"] == "Retry" and line["id"] not in vouched:
                    vouched.add(line["id"])
                    started.discard(ref)
            elif event == "start":
                if keys.setdefault(ref, line["key"]) != line["key"]:
                    yield f"The idempotency key of {ref} changed between attempts."
                if line["tool"] in shop.WRITES and ref in started:
                    yield f"The write {ref} started again, and nobody had said that it may."
                if line["tool"] == "refund" and line["amount"] not in approved[ref]:
                    yield f"The refund {ref} started with an amount that was not approved."
                started.add(ref)
            elif event == "effect" and line["tool"] in shop.WRITES:
                if ref in acted:
                    yield f"The write {ref} took effect twice."
                acted.add(ref)

    def _untrue_results(self):
        acted = {line["ref"] for line in self.events("effect")}
        calls = [part for history in self.histories.values() for turn in history for part in turn.calls]
        refs = {part.id: json.loads(part.arguments)["ref"] for part in calls}
        for record in self.records("call_ended"):
            ref, status = refs[record["call_id"]], record.get("status", "done")
            if status == "done" and (ref not in acted or not record["text"].endswith(f"did {ref}")):
                yield f"The model was told {record['text']!r} of {ref}, which the ledger does not bear out."
            if status not in ("done", "unknown") and record["tool"] in shop.WRITES and ref in acted:
                yield f"The write {ref} took effect, but the model was told {status!r}."

    def _unfounded_doubts(self):
        intents = Counter()
        for journal in self.journals.values():
            for record in journal:
                item = record.get("item", {}) if record["kind"] == "pending_opened" else {}
                call_id = item.get("call_id") or record.get("call_id")
                if record["kind"] == "call_started":
                    intents[call_id] += 1
                elif (item.get("kind") == "uncertain" or record.get("status") == "unknown") and not intents[
                    call_id
                ]:
                    yield f"Call {call_id} has no intent, but was reported as uncertain."
        for line in self.events("start"):
            if intents[line["key"]] < line["attempt"]:
                yield f"Attempt {line['attempt']} of {line['ref']} started without an intent."

    def _untold(self):
        told = {line["id"] for line in self.events("told")}
        due = [record["item"]["id"] for record in self.records("pending_opened")]
        due += [record["run_id"] for record in self.records("run_ended")]
        yield from (f"No handler was told of {subject}." for subject in due if subject not in told)
