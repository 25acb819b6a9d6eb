"""What a run waits for, and what a person may say to it."""

from typing import Literal

from msgspec import field

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.values import Json, Tagged, Value, canonical

PendingKind = Literal["approval", "question", "frontend_tool", "uncertain"]


GrantScope = Literal["tree", "owner"]
Checked = Literal["input", "result", "answer"]
SHARED_TOKEN = "token"
"""The `by` of whoever has a server's token. That may be someone who also votes under their own name."""


class Quorum(Value, frozen=True):
    """Whose approval one rule demands."""

    count: int = 1
    who: tuple[str, ...] = ()
    """If it is empty, anyone counts."""
    excluded: tuple[str, ...] = ()

    def admits(self, by: str | None) -> bool:
        counts = by in self.who if self.who else by != SHARED_TOKEN or self.count == 1
        return bool(by) and by not in self.excluded and counts


def are_met(quorums: tuple[Quorum, ...], votes: tuple[str | None, ...]) -> bool:
    return all(sum(map(quorum.admits, set(votes))) >= quorum.count for quorum in quorums)


class Pending(Value, frozen=True, kw_only=True):
    """Something that a run waits for a person or a client to decide."""

    id: str
    kind: PendingKind
    reason: str
    thread: str
    root: str
    """The thread at the top of this one's tree."""
    agent: str
    run_id: str
    call_id: str
    tool: str
    """Empty, like `call_id`, if what waits is a reply that a stream rule paused, a milestone, or `about`."""
    phase: str | None = None
    """The milestone that a person is asked to verify."""
    arguments: dict[str, Json] = field(default_factory=dict)
    """Validated, with defaults filled in: exactly what the tool gets."""
    command: str | None = None
    schema: dict[str, Json] | None = None
    """The JSON Schema of the answer to a question, if the tool gave one."""
    opened_at: float = 0.0
    expires_at: float | None = None
    owner: str | None = None
    """The owner of its thread."""
    asked_by: Literal["rule", "tool", "hook"] = "rule"
    """For an approval: whether a rule asks, or the tool itself, or a hook such as a guard."""
    about: Checked | None = None
    """What a hook is asking about, when that is not a tool call."""
    quorums: tuple[Quorum, ...] = ()
    """Who must approve, and how many. The item stays open until `votes` satisfy each of these."""
    votes: tuple[str, ...] = ()
    """Who has approved it so far."""
    untrusted: tuple[str, ...] = ()
    """The untrusted sources that its thread had read, if that is a reason for asking."""
    reminder: int = 0
    """For `on_pending`: which of the agent's `reminders` this is, from 1. The first notice has 0."""
    is_failed_undo: bool = False
    """This `uncertain` item asks what to do about a step of undoing that failed."""
    _mark: str = field(default="", name="mark")
    _has_caution: bool = field(default=False, name="has_caution")
    """Its call may repeat an effect, and an approval also says that this is fine."""

    def to_dict(self) -> dict[str, Json]:
        """As JSON, in the form of the HTTP API."""
        return {**plain(self)}

    @property
    def subject(self) -> str:
        """What the item is about, in a few words, such as the tool's name."""
        if self.about:
            return {"input": "the input", "result": "a tool's result", "answer": "the answer"}[self.about]
        return self.tool or ("a reply" if self.phase is None else f"the milestone {self.phase}")

    @property
    def can_be_granted(self) -> bool:
        """Whether `Approve(always=True)` can decide it."""
        is_a_rules = self.kind == "approval" and bool(self.call_id) and self.asked_by == "rule"
        return is_a_rules and all(quorum.count == 1 for quorum in self.quorums)


class Approve(Tagged, frozen=True, tag="approve"):
    """Run the call. `arguments`, if given, replace the pending ones whole.

    Deny rules apply to edited arguments. If they are invalid, the person is asked again about the old
    ones. If validation changes them, the person is asked about the result.

    A grant from `always` also approves the tree's other open items that it covers. A fork does not get it.
    """

    id: str
    arguments: dict[str, Json] | None = None
    by: str | None = None
    _exact: bool = field(default=False, name="exact")
    """A policy has judged these very arguments, so not even a default may be added without asking again."""
    always: bool = False
    """Later calls of this tool are not asked about. The three fields below say which, and for how long."""
    matching: dict[str, Json] | None = None
    """Only calls whose arguments have these values."""
    scope: GrantScope = "tree"
    """In this thread's tree, or with `owner` wherever this agent works for the thread's owner."""
    expires_in: float | None = None
    """In seconds."""


class Deny(Tagged, frozen=True, tag="deny"):
    """Refuse an item of any kind. The outcome of an uncertain call then stays unknown."""

    id: str
    reason: str | None = None
    by: str | None = None


class Answer(Tagged, frozen=True, tag="answer"):
    """The answer to a question, a frontend tool's result, or what an uncertain call really gave."""

    id: str
    value: Json
    by: str | None = None


class Retry(Tagged, frozen=True, tag="retry"):
    """Run an uncertain call again: the person vouches that this is safe.

    The call keeps its idempotency key. If it needed several approvers, this counts as one vote.
    """

    id: str
    by: str | None = None


Decision = Approve | Deny | Answer | Retry
# `Approve` never settles an uncertain call, so that code which approves everything cannot pay twice.
DECISIONS: dict[PendingKind, tuple[type[Decision], ...]] = {
    "approval": (Approve, Deny),
    "question": (Answer, Deny),
    "frontend_tool": (Answer, Deny),
    "uncertain": (Answer, Retry, Deny),
}


def check_decision(item: Pending, decision: Decision) -> None:
    if not isinstance(decision, DECISIONS[item.kind]):
        allowed = " or ".join(kind.__name__ for kind in DECISIONS[item.kind])
        raise UsageError(
            f"{item.id} is of kind {item.kind!r}, which {type(decision).__name__} cannot decide. "
            f"Use {allowed}."
        )
    if isinstance(decision, Approve) and decision.arguments is not None and not item.call_id:
        what = item.subject if item.about else "a paused reply" if item.phase is None else "a milestone"
        raise UsageError(f"{item.id} is {what}, which cannot be edited. Approve it as it is, or deny it.")
    if isinstance(decision, Approve) and item.quorums:
        _check_voter(item, decision.by)


def _check_voter(item: Pending, by: str | None) -> None:
    if not by:
        raise UsageError(f"It matters who approves {item.id}, so its approval needs a `by`.")
    if any(quorum.admits(by) for quorum in item.quorums):
        return
    if any(by in quorum.excluded for quorum in item.quorums):
        raise UsageError(f"{by!r} asked for {item.subject}, so someone else must approve {item.id}.")
    if by == SHARED_TOKEN:
        raise UsageError(
            f"The server's token is no person, so it cannot be one of those who approve {item.id}. Approve "
            f"it under your own name, or put {by!r} in the rule's `who`."
        )
    raise UsageError(f"{by!r} is not among those who may approve {item.id}. Ask one who is.")


def is_only_a_vote(item: Pending, decision: Decision) -> bool:
    """Whether the item stays open. An edit closes it, and its votes do not count for the new arguments."""
    if not (isinstance(decision, Approve) and item.quorums):
        return False
    is_edit = decision.arguments is not None and canonical(decision.arguments) != canonical(item.arguments)
    return not (is_edit or are_met(item.quorums, (*item.votes, decision.by)))
