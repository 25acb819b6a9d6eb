"""What the outside world saw. The checkers read this and nothing else.

`at` fields are ticks of one counter, which orders events that share an instant of virtual time.
"""

import itertools
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

MARK = re.compile(r"<([\w-]+) \w+ \d+>")
"""Every message, answer and receipt carries a mark of its own: `<thread kind number>`."""
TRIGGERS = {"stop": "qqhalt", "retry": "qqagain", "pause": "qqwait", "mask": "qqsecret", "report": "qqnote"}
"""The word that each stream rule matches."""
BUILT_IN_READS = ("read_stored_text", "search_this_thread", "recall", "search_tools")
BUILT_IN_TOOLS = (*BUILT_IN_READS, "remember", "forget", "final_answer")
CHILDREN = ("helper", "scout", "lead", "inner", "flow")
TEAM_TOOLS = (*CHILDREN, "run_workflow", "message_child", "cancel_child", "tell_parent")
TEAM_TOOLS += ("transfer_to_main", "transfer_to_other", "transfer_to_helper")
NODE_TOOLS = ("ask_a_person", "begin", "choose", "gather")
"""Like the two lists above, these keep no ledger."""


def text_of(part):
    return part.arguments if hasattr(part, "arguments") else part.text


class Phase(NamedTuple):
    id: str
    verifier: str
    evidence: tuple[str, ...]
    unlocks: tuple[str, ...]


@dataclass
class Team:
    handoffs: bool
    plans: bool
    limits: dict[str, dict]
    """Of the agents that have their own."""
    weighs_risk: bool
    """`main` has a rule that asks about odd amounts while the `risk` that its tools exported is high."""
    phases: dict[str, list[Phase]] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    """What every release of a seed has in common."""

    window: int | None = None
    provider_window: int | None = None
    """Nobody is told of it before a request is too long."""
    memory: bool = False
    stream_rules: bool = False
    typed: bool = False
    native: bool = False
    priced: bool = False
    wrapped: bool = False
    hooked: bool = False
    files: bool = False
    provider_tools: bool = False
    tool_search: bool = False
    rewinds: bool = False
    workspace: bool = False
    team: Team | None = None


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
                    op = re.search(r'op\d+[^"]*', part.get("arguments", ""))
                    step.append(Call(part["id"], part["name"], op and op[0], step[:], part.get("arguments")))
                    self.calls[part["id"]] = step[-1]
        elif kind == "errand_begun":
            given = self.by_kind["request_accepted"][-1]["request"].get("input", {})
            call = Call(record["call_id"], record["tool"], given.get("op"), [], json.dumps(given))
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


@dataclass
class Entry:
    """A line of the ledger: a tool was entered."""

    at: int
    process: object
    thread: str
    run: str
    agent: str
    tool: str
    effect: str
    arguments: dict
    key: str
    attempt: int
    approved: tuple
    verdicts: dict[str, str]
    """What each agent's rules say of this call in this release, worked out without the runtime."""
    reads: list[str]
    """The release's tools that only read."""
    receipt: str
    call: str | None
    intent: dict | None
    """The call's latest stored intent at that moment."""
    had_result: bool
    is_displaced: bool
    """Its process did not hold the thread at that moment."""
    caller: str | None
    """The mark of the message whose sender's context variables it had."""
    acted: bool = False
    saw: set[str] | None = None
    """The paths that it found in the workspace."""
    disturbed: bool = False
    """It was told to stop."""
    outcome: str | None = None
    ended_at: int | None = None


@dataclass
class Reconciliation:
    at: int
    call: str
    verdict: str
    receipt: str | None = None


@dataclass
class Prompt:
    """A request as the model received it."""

    thread: str
    request: object
    messages: list
    record: dict | None
    """The `model_requested` that it serves."""
    releases: int
    """How many there had been."""
    model: str
    tokens: int


@dataclass
class Sent:
    """A message, or a notice, that a caller was told is stored."""

    thread: str
    mark: str
    run_id: str | None = None


@dataclass
class Vote:
    """A decision that a person sent. `reply` stays None if they never heard back."""

    at: int
    item: object
    decision: dict
    reply: str | None = None


class Judgement(NamedTuple):
    """What a verifier, a judge or a person said of a phase."""

    run: str
    phase: str
    passed: bool


@dataclass
class Wait:
    """A result of "waiting", and the store at that very moment."""

    result: object
    items: list[tuple[str, str]]
    """The id and thread of each open one."""
    busy: list[str]


@dataclass
class Reader:
    """A subscriber. It keeps its cursor across connections."""

    thread: str
    events: list[dict] = field(default_factory=list)
    connected: object = None
    """The process that it reads through."""

    @property
    def cursor(self):
        return self.events[-1]["cursor"] if self.events else None


@dataclass
class Evidence:
    ledger: list[Entry] = field(default_factory=list)
    reconciliations: list[Reconciliation] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)
    sent: list[Sent] = field(default_factory=list)
    votes: list[Vote] = field(default_factory=list)
    results: list = field(default_factory=list)
    """Every `RunResult` that a caller or a handler was given."""
    cancels: list = field(default_factory=list)
    """What `cancel` returned."""
    readers: list[Reader] = field(default_factory=list)
    streams: list[list[dict]] = field(default_factory=list)
    """All the events of each connection, deltas too."""
    has_handlers: bool = False
    handled: list[tuple[str, str]] = field(default_factory=list)
    """The id of each item or run that a handler took, and the key that came with it."""
    errors: list[str] = field(default_factory=list)
    """Logged or raised, and not explained by a fault that was injected."""
    lost: set[tuple[str, str]] = field(default_factory=set)
    """The thread and cursor of each record that a power cut took."""
    lost_threads: set[str] = field(default_factory=set)
    """Those whose very creation a power cut took."""
    crashes: int = 0
    cut_offs: int = 0
    taken_away: dict[str, int] = field(default_factory=dict)
    """When each of these tools was dropped from what an agent's `tools` function gives."""
    unrecorded_stops: int = 0
    """Stops that left a thread held because the store failed. They pass for crashes."""
    broken_settings: int = 0
    setup: Setup = Setup()
    summaries: list[Prompt] = field(default_factory=list)
    scopes: dict[str, str] = field(default_factory=dict)
    """Of each thread's memory."""
    remembered: list[tuple[tuple[str, str], str]] = field(default_factory=list)
    """The scope and name, and the content, of what the host was told is stored."""
    first_said: dict[str, str] = field(default_factory=dict)
    """For each operation, the whole of the reply that first asked for it."""
    answers: list[dict] = field(default_factory=list)
    """The valid typed answers that the model gave."""
    wrapped: list[tuple[str, int, dict]] = field(default_factory=list)
    """The key, attempt and arguments of each call that `around_tool` let through."""
    files: dict[str, str] = field(default_factory=dict)
    """The content of each, by name."""
    cited: dict[str, str] = field(default_factory=dict)
    """The source that the provider gave for the words with this mark."""
    judgements: list[Judgement] = field(default_factory=list)
    signals: list[tuple[str, int]] = field(default_factory=list)
    """The thread and value of each that was acknowledged."""
    forks: dict[str, str] = field(default_factory=dict)
    """The source of each."""
    fork_points: dict[str, str | None] = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)
    tree_streams: list[list[dict]] = field(default_factory=list)
    """The events of each new run that was streamed with its children's."""

    # Gathered once the faults have stopped.
    held_while_waiting: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    journals: dict[str, Journal] = field(default_factory=dict)
    conversations: dict[str, tuple] = field(default_factory=dict)
    final_results: dict = field(default_factory=dict)
    archives: dict[str, list[str]] = field(default_factory=dict)
    """The text of each archived part, by thread."""
    chunks: dict[tuple[str, str], dict[int, str]] = field(default_factory=dict)
    """By thread and ref, without those that are due to be swept."""
    orphaned_chunks: dict[str, dict] = field(default_factory=dict)
    """For each fork, all the chunks that are left when its source is deleted."""
    memories: dict[tuple[str, str], str] = field(default_factory=dict)
    workspaces: dict[tuple[str, int], set[str]] = field(default_factory=dict)
    """The paths of each thread at its last record, and those of a fork as it began."""
    stored_bytes: bytes = b""
    verify_problems: list[str] = field(default_factory=list)
    states: list[tuple[str, dict, dict]] = field(default_factory=list)
    """A place, the state that a process held there, and the state that the journal restores to."""

    _ticks: itertools.count = field(default_factory=lambda: itertools.count(1))

    def tick(self):
        return next(self._ticks)

    def mark(self, thread, kind):
        return f"<{thread} {kind} {self.tick()}>"

    @cached_property
    def runs(self):
        runs = {}
        for thread, journal in self.journals.items():
            current = None
            for record in journal.records:
                if record["kind"] == "request_accepted":
                    runs[record["run_id"]] = Run(record["run_id"], thread, record["request"])
                elif record["kind"] == "run_started":
                    current = runs[record["run_id"]]
                    current.before = runs.get(current.request.get("continue_run_id"))
                if current and not current.ended:
                    current.records.append(record)
                if record["kind"] == "run_ended":
                    runs[record["run_id"]].ended = record
        for run in runs.values():
            for record in run.all("children_spawned"):
                for child in filter(None, (runs.get(each["run_id"]) for each in record["children"])):
                    child.parent, child.spawn = run, record
                    run.children.append(child)
            for record in run.all("child_ended"):
                runs[record["report"]["run_id"]].report = record
        return runs

    def root(self, thread):
        parent = next((run.parent for run in self.runs.values() if run.thread == thread), None)
        return self.root(parent.thread) if parent else thread

    def held_prompts(self):
        """Without those whose record a power cut took."""
        return [p for p in self.prompts if p.record and self.journals[p.thread].holds(p.record)]

    def entries_by_call(self):
        """Without reads whose intent a power cut took: their call's id may have been used again."""
        calls = defaultdict(list)
        for entry in self.ledger:
            if entry.intent and (entry.effect != "read" or self.journals[entry.thread].holds(entry.intent)):
                calls[entry.call].append(entry)
        return calls
