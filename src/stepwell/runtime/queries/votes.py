"""Whose approval a pending item still needs. None of this needs a read."""

from collections.abc import Sequence

from stepwell.kernel.format.pending import Approve, Pending, Quorum, are_met, is_only_a_vote


def _unmet(item: Pending) -> list[Quorum]:
    return [quorum for quorum in item.quorums if not are_met((quorum,), item.votes)]


def is_for(item: Pending, by: str | None) -> bool:
    """Whether to ask this person. That is pointless if they have voted, or if their vote would not count."""
    return not item.quorums or (by not in item.votes and any(quorum.admits(by) for quorum in _unmet(item)))


def are_for_others(items: Sequence[Pending], by: str | None) -> bool:
    return bool(items) and not any(is_for(item, by) for item in items)


def may_grant(item: Pending, by: str | None) -> bool:
    """A vote that leaves the item open gives no grant."""
    return item.can_be_granted and not is_only_a_vote(item, Approve(item.id, by=by))


def still_needed(item: Pending) -> list[str]:
    """A phrase for each rule that lacks votes, such as "1 more approval, from bob or cy"."""
    phrases = []
    for quorum in _unmet(item):
        given = sum(map(quorum.admits, set(item.votes)))
        missing = quorum.count - given
        amount = f"{missing}{' more' * bool(given)} approval{'s' * (missing > 1)}"
        phrases.append(f"{amount}, {_from_whom(quorum, item.votes, missing)}")
    return phrases


def _from_whom(quorum: Quorum, votes: tuple[str, ...], missing: int) -> str:
    if not quorum.who:
        barred = ", ".join(dict.fromkeys((*quorum.excluded, *votes)))
        return f"from anyone but {barred}" if barred else "from different people"
    names = [name for name in quorum.who if quorum.admits(name) and name not in votes]
    if len(names) < missing:
        return "which too few people may give, so it can only be denied"
    return f"from {(' and ' if len(names) == missing else ' or ').join(names)}"
