"""A standing approval, which a person gives with `Approve(always=True)`."""

from msgspec import field

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.pending import Approve, Pending, Quorum, are_met
from stepwell.kernel.format.values import Json, Value, canonical


class Grant(Value, frozen=True, kw_only=True):
    """A standing approval for later calls of a tool, made by `Approve(always=True)`."""

    id: str
    """The id of the pending item on which it was given."""
    tool: str
    matching: dict[str, Json] = {}
    root: str | None = None
    """The top thread of the tree in which it holds. None if it holds for `agent` in all of `owner`'s."""
    owner: str | None = None
    agent: str = ""
    by: str | None = None
    at: float = 0.0
    expires_at: float | None = None
    _mark: str = field(default="", name="mark")
    """The mark of the untrusted content that the person was told of. It answers for no other."""

    def to_dict(self) -> dict[str, Json]:
        """As JSON, in the form of the HTTP API."""
        return {**plain(self)}

    def _covers(
        self, agent: str, tool: str, arguments: dict[str, Json], quorums: tuple[Quorum, ...], mark: str
    ) -> bool:
        """It counts as one vote, so it never stands in for several people."""
        is_its_tool = tool == self.tool and (self.root is not None or agent == self.agent)
        is_enough = are_met(quorums, (self.by,)) and mark in ("", self._mark)
        return is_its_tool and is_enough and _has_values(arguments, self.matching)

    def _covers_item(self, item: Pending) -> bool:
        asked = item.agent, item.tool, item.arguments, item.quorums, item._mark
        return item.can_be_granted and not item._has_caution and self._covers(*asked)


def _has_values(arguments: dict[str, Json], wanted: dict[str, Json]) -> bool:
    return all(name in arguments and _is_same(arguments[name], value) for name, value in wanted.items())


def _is_same(one: Json, other: Json) -> bool:
    """5 is 5.0, since validation may have made the one into the other. 1 is not True."""
    are_numbers = type(one) in (int, float) and type(other) in (int, float)
    return bool(one == other) if are_numbers else canonical(one) == canonical(other)


def grant_from(decision: Approve, item: Pending, now: float) -> Grant:
    """Raises UsageError if this item can give none."""
    is_one_of_several = any(x.admits(decision.by) for x in item.quorums) and not are_met(
        item.quorums, (decision.by,)
    )
    if is_one_of_several or not item.can_be_granted:
        why = "needs several approvers" if item.quorums else "is not a rule's question about a call"
        raise UsageError(f"{item.id} {why}, so it cannot be approved for always. Approve it without that.")
    if decision.scope == "owner" and item.owner is None:
        raise UsageError(f"The thread of {item.id} has no owner. Leave out `scope`, to cover only its tree.")
    matching = decision.matching or {}
    if not _has_values(item.arguments if decision.arguments is None else decision.arguments, matching):
        raise UsageError(f"The call of {item.id} does not have the values in `matching`. Take them from it.")
    return Grant(
        id=item.id,
        tool=item.tool,
        matching=matching,
        root=item.root if decision.scope == "tree" else None,
        owner=item.owner,
        agent=item.agent,
        by=decision.by,
        at=now,
        expires_at=None if decision.expires_in is None else round(now + decision.expires_in, 3),
        _mark=item._mark,
    )
