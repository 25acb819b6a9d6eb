"""What the outside world saw. The checkers read this and nothing else.

`at` fields are ticks of one counter, which orders events that share an instant of virtual time.
"""

import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tests.simulator.journals import Journal, Run

MARK = re.compile(r"<([\w-]+) \w+ \d+>")
"""Every message, answer and receipt carries a mark of its own: `<thread kind number>`."""
TRIGGERS = {"stop": "qqhalt", "retry": "qqagain", "pause": "qqwait", "mask": "qqsecret", "report": "qqnote"}
"""The word that each stream rule matches."""
SECRET = "qqcard"
"""The word that is redacted."""
MIDNIGHT = 1_801_440_000
"""The first of February 2027, in UTC. Both a day and a month begin there."""
BUILT_IN_READS = ("read_stored_text", "search_this_thread", "recall", "search_tools")
FOLLOW_UP_TOOL, FOLLOW_UP_SECONDS = "schedule_follow_up", 60
BUILT_IN_TOOLS = (*BUILT_IN_READS, "remember", "forget", "final_answer", FOLLOW_UP_TOOL)
CHILDREN = ("helper", "scout", "lead", "inner", "flow")
TEAM_TOOLS = (*CHILDREN, "run_workflow", "message_child", "cancel_child", "tell_parent")
TEAM_TOOLS += ("transfer_to_main", "transfer_to_other", "transfer_to_helper")
NODE_TOOLS = ("ask_a_person", "begin", "choose", "gather")
"""Like the two lists above, these keep no ledger."""
UNTRUSTED_TOOLS, EXEMPT_TOOL, UNDO_TOOL = ("look", "search", "mail"), "ship", "undo"
REMINDER_SECONDS = (0.4, 1.5, 30.0)
GUARDED, RULINGS = ("input", "tool_call", "tool_result", "answer"), ("rewrite", "refuse", "ask")
CHECKED, REWRITTEN_AMOUNT = " (checked)", 7
"""A guard rewrites a text by putting the first after its mark, and a call by giving it the second."""


def text_of(part):
    return part.arguments if hasattr(part, "arguments") else part.text


class Phase(NamedTuple):
    id: str
    verifier: str
    evidence: tuple[str, ...]
    unlocks: tuple[str, ...]


class Panel(NamedTuple):
    """The people whom a rule demands for a large amount."""

    count: int
    who: tuple[str, ...]
    excludes_owner: bool


@dataclass
class Team:
    handoffs: bool
    plans: bool
    limits: dict[str, dict]
    """Of the agents that have their own."""
    weighs_risk: bool
    """`main` has a rule that asks about odd amounts while the `risk` that its tools exported is high."""
    phases: dict[str, list[Phase]] = field(default_factory=dict)


class Owners(NamedTuple):
    per: str | None
    max_tokens: int | None
    concurrency: int | None
    backlog: int | None
    follow_ups: bool
    seconds_to_midnight: float | None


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
    votes: bool = False
    grants: bool = False
    untrusted: bool = False
    reminders: bool = False
    asides: bool = False
    guards: bool = False
    undo: bool = False
    redacts: bool = False
    team: Team | None = None
    owners: Owners | None = None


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
    panel: Panel | None
    """Whom the agents that have rules demand for it."""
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
    votes: int
    """How many had been sent."""


@dataclass
class ModelCall:
    """A line of the provider's bill. It is opened when the runtime sets out to ask, and may stay empty."""

    thread: str
    owner: str | None
    estimate: int
    """The runtime's, of its input."""
    asked_at: int
    began_at: int | None = None
    closed_at: float = math.inf
    """When the runtime had its outcome, if that was in a process that still counted as alive."""
    input_tokens: int = 0
    said: int = 0
    """The most tokens that its reply could be taken for."""
    used: int | None = None
    """The tokens that its reply reported."""
    has_failed: bool = False
    is_refused: bool = False


@dataclass
class Allowance:
    """A budget that was sent. If no answer came, it may be stored at any later time."""

    owner: str
    tokens: int
    at: int
    confirmed_at: float = math.inf


@dataclass
class Ticks:
    first_at: float
    every: float
    """A cron schedule has an interval too, for as long as a seed lasts."""
    next_at: float | None = None
    """The first tick that had not been sent when the schedule was paused."""


class Arrival(NamedTuple):
    """A request met the cap on its owner's backlog, which the journals put between these two sizes."""

    owner: str
    is_taken: bool
    least: int
    most: int


@dataclass
class Sent:
    """A message, or a notice, that a caller was told is stored."""

    thread: str
    mark: str
    run_id: str | None = None


@dataclass
class Vote:
    """A decision that a person sent. `reply` is "accepted", "lost" or "refused", or None if none came.

    It is "unread" if the process could not redact it, and so never tried it.
    """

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
    """Of each thread's memory. Where it matters who approves, this is its owner too."""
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
    replies: list[tuple[Prompt, list[int]]] = field(default_factory=list)
    """Each request that the model answered, with the numbers of the marks and operations that it made up."""
    revoked: dict[str, float] = field(default_factory=dict)
    """The time by which each of these grants was known to be revoked."""
    rulings: dict[tuple[str, str], str] = field(default_factory=dict)
    """What the guard on a subject says of a mark or an operation."""
    bill: list[ModelCall] = field(default_factory=list)
    allowances: list[Allowance] = field(default_factory=list)
    blackouts: list[tuple[int, int]] = field(default_factory=list)
    """The spans of ticks whose commits a power cut took."""
    spends: list[tuple[str, int, int]] = field(default_factory=list)
    """An owner, the tokens that their budget was said to have spent, and when that was."""
    midnight: list[int] = field(default_factory=list)
    """A tick from just before it, and one from just after."""
    held_at_midnight: list[str] = field(default_factory=list)
    backlog_cap: int | None = None
    """The one that is in force."""
    arrivals: list[Arrival] = field(default_factory=list)
    secrets_seen: list[str] = field(default_factory=list)
    """The places that held the secret at some moment, of the store's bytes and the log."""
    ticks: Ticks | None = None
    continued: dict[str, str] = field(default_factory=dict)
    """For each run that a budget had stopped at the end, the run that was to continue it."""

    # Gathered once the faults have stopped.
    held_while_waiting: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    journals: dict[str, Journal] = field(default_factory=dict)
    asides: dict[str, str] = field(default_factory=dict)
    """For each copy that was made for an aside, the thread that it is a copy of."""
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
    owners: dict[str, str | None] = field(default_factory=dict)
    """Of each thread."""
    usage: dict[str, dict[str | None, tuple[int, float]]] = field(default_factory=dict)
    """The tokens and cost that were reported for each owner, by when they were asked for."""
    said: dict[str, dict[int, bytes]] = field(default_factory=dict)
    """The hashes in the index by their seq, for each top thread that does not wait to be indexed anew."""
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
        return self.root(parent.thread) if parent else self.asides.get(thread, thread)

    def may_be_withheld(self, entry):
        """A guard refused its result, or wanted a person to see it, or failed."""
        ruling = self.rulings.get(("tool_result", entry.receipt))
        return self.setup.guards and (ruling in ("refuse", "ask") or self.broken_settings > 0)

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
