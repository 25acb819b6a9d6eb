"""The stored records as plain JSON, sorted by thread, run and call."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

NO_OP = "none"
"""The operation of an undo whose node was no call of the ledger's tools."""


def usages_in(record):
    """What the model calls of this record used. A run's end only adds up those before it."""
    own = [record.get("usage")] if record["kind"] != "run_ended" else []
    return [usage for usage in (*own, *record.get("screening", record).get("by_model", {}).values()) if usage]


@dataclass
class Call:
    """One call's part of a journal."""

    id: str
    tool: str
    op: str | None
    """The model names each operation that it wants, so a repeat can be told from a new one."""
    earlier: list["Call"]
    """The calls before it in its step."""
    arguments: str
    seq: int
    """That of the record which made it."""
    intents: list[dict] = field(default_factory=list)
    items: list[dict] = field(default_factory=list)
    results: list[dict] = field(default_factory=list)
    entered: int = 0
    """The latest attempt that reached its tool."""
    value: object = None
    """What it gave its node, if an errand made it."""

    @property
    def has_twin(self):
        return any("twin" in record for record in (*self.intents, *self.items))


class Journal:
    """A thread's stored rows as plain JSON, each with its `seq`, `cursor` and `run`."""

    def __init__(self):
        self.records, self.bodies = [], []
        self.calls, self.closings = {}, {}
        self.by_kind = defaultdict(list)
        self.run = None

    def add(self, seq, epoch, body):
        record = json.loads(body)
        kind = record["kind"]
        if kind == "run_started":
            self.run = record["run_id"]
        if kind == "model_requested":
            record.setdefault(
                "states", ["continue", "context_assembly", "provider_projection", "model_streaming"]
            )
        record.update(seq=seq, cursor=f"{epoch}-{seq}", run=self.run)
        self.records.append(record)
        self.bodies.append(body.decode())
        self.by_kind[kind].append(record)
        if kind == "model_replied":
            step = []
            for part in record["message"]["parts"]:
                if part["type"] == "tool_call":
                    op = re.search(r'op\d+(\\"|[^"])*', part.get("arguments", ""))
                    op = op and op[0].replace('\\"', '"')
                    made = part["id"], part["name"], op, step[:], part.get("arguments"), seq
                    step.append(Call(*made))
                    self.calls[part["id"]] = step[-1]
        elif kind == "errand_begun":
            given = self.by_kind["request_accepted"][-1]["request"].get("input", {})
            call = Call(record["call_id"], record["tool"], given.get("op", NO_OP), [], json.dumps(given), seq)
            self.calls[call.id] = call
        elif kind == "call_started":
            self.calls[record["call_id"]].intents.append(record)
        elif kind == "call_ended":
            record.setdefault("status", "done")
            self.calls[record["call_id"]].results.append(record)
            if self.by_kind["errand_begun"] and record["status"] == "done":
                self.calls[record["call_id"]].value = self.by_kind["output_accepted"][-1]["output"]["value"]
        elif kind == "pending_opened" and record["item"]["call_id"]:
            self.calls[record["item"]["call_id"]].items.append(record)
        elif kind == "pending_closed":
            self.closings[record["item_id"]] = record

    def holds(self, record):
        """False if a power cut took it."""
        return record["seq"] <= len(self.records) and self.records[record["seq"] - 1] == record

    def between(self, after, before, *kinds):
        return [record for record in self.records[after:before] if record["kind"] in kinds]

    def changes_of_view(self, after=0, before=None):
        return self.between(after, before, "trimmed", "compacted", "rewound")

    def dropped_runs(self, before=None):
        return {run for record in self.between(0, before, "rewound") for run in record["cut"]["run_ids"]}

    def started_call(self, op, key, attempt):
        """The call that a tool is serving. The key is not enough: a repeat may inherit one."""

        def likeness(call):
            is_fresh = len(call.intents) == attempt > call.entered
            return not call.results, call.id == key, is_fresh, call.has_twin

        return max((c for c in self.calls.values() if c.op == op and c.intents), key=likeness, default=None)


@dataclass(eq=False)
class Run:
    """One run's part of a journal, and its place in its tree."""

    id: str
    thread: str
    request: dict
    records: list[dict] = field(default_factory=list)
    """From its start to its end. One that was stopped in the queue has none."""
    ended: dict | None = None
    before: "Run | None" = None
    """The run that it continues."""
    parent: "Run | None" = None
    children: list["Run"] = field(default_factory=list)
    # The parent's records of it.
    spawn: dict | None = None
    report: dict | None = None

    @property
    def errand(self):
        return self.request.get("lineage", {}).get("tool")

    @property
    def has_model(self):
        return bool(self.all("model_requested"))

    @property
    def is_undo(self):
        return self.request.get("lineage", {}).get("is_undo", False)

    def all(self, *kinds):
        return [record for record in self.records if record["kind"] in kinds]

    def agent_at(self, seq):
        named = self.all("run_started") + [
            record for record in self.all("handed_over") if record["seq"] < seq
        ]
        return named[-1]["agent"] if named else None

    def history(self):
        return (self.before.history() if self.before else []) + self.records

    def tree(self):
        return [self, *(run for child in self.children for run in child.tree())]

    def ancestry(self):
        """Each run above it, with the seq at which that one started this branch."""
        return [(self.parent, self.spawn["seq"]), *self.parent.ancestry()] if self.parent else []
