"""Whose yes a checked call needs, and whether it has that: from people, or from a grant."""

from typing import NamedTuple

from stepwell.kernel.calls import approvals, repeats, settling
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import Finding
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.format.config import Match, ToolSpec
from stepwell.kernel.format.pending import Quorum, are_met
from stepwell.kernel.format.records import GrantUsed
from stepwell.kernel.format.untrusted import Untrusted

NO_REQUESTER = "A rule excludes whoever asked, and nobody is known to have. Give the run an `owner`."
_A_REPEAT = "This repeats a call that may have taken effect."
_LISTED_SOURCES = 10


class Need(NamedTuple):
    reasons: tuple[str, ...]
    """Those of the rules that ask."""
    quorums: tuple[Quorum, ...]
    untrusted: Untrusted | None
    """The thread's mark, if that is a reason to ask."""


def lacks_a_requester(run: Run, finding: Finding) -> bool:
    """Then anyone could approve their own request. Nobody has asked for a run in the background."""
    excludes = any(match.exclude_requester for match in finding.matches)
    return excludes and not (run.request._requesters or run.is_background)


def need_of(scope: Scope, run: Run, call: Call, finding: Finding, reasons: tuple[str, ...]) -> Need:
    quorums = [
        Quorum(x.approvers, x.who, run.request._requesters if x.exclude_requester else ())
        for x in finding.matches
        if x.approvers > 1 or x.who or x.exclude_requester
    ]
    untrusted = scope.state.untrusted
    if untrusted and not (_may_act(scope.tools[call.tool]) and not _is_exempt(finding.matches)):
        untrusted = None
    return Need(reasons, tuple(dict.fromkeys(quorums)), untrusted)


def _may_act(spec: ToolSpec) -> bool:
    """Our own agents get the mark, so working with them is safe. A client or a remote agent does not."""
    if spec.role not in (None, "memory"):
        return spec.role == "client" or spec.is_remote
    return spec.effect != "read" or spec.changes_files


def _is_exempt(matches: tuple[Match, ...]) -> bool:
    return any(match.despite_untrusted for match in matches)


def seek(scope: Scope, run: Run, call: Call, finding: Finding, need: Need) -> Moves:
    """Open an item, unless the call has all the consent that it needs."""
    # A person wrote edited arguments, so no rule need ask that person about them.
    has_new_reason = not (call.edited or call.edit is not None or set(need.reasons) <= set(call.granted))
    # Arguments that were approved or sent before the content came cannot have been shaped by it.
    is_suspect = need.untrusted is not None and not (call.gated or call.attempt)
    if not (has_new_reason or is_suspect) and are_met(need.quorums, call.approvers):
        return
    mark = need.untrusted.mark if need.untrusted and is_suspect else ""
    asked = run.request.agent_id or "", call.tool, finding.arguments, need.quorums, mark
    grants = [x for x in finding.grants if x.expires_at is None or x.expires_at > scope.now]
    if grant := next((x for x in grants if x._covers(*asked)), None):
        yield from [GrantUsed(call.id, grant.id, grant.by)] if grant.id != call.grant_id else ()
    else:
        opening = _A_REPEAT if call.unknown and call.vouched else ""
        yield from ask(scope, run, call, finding, need, opening, () if has_new_reason else call.approvers)


def ask(
    scope: Scope,
    run: Run,
    call: Call,
    finding: Finding,
    need: Need,
    opening: str = "",
    votes: tuple[str, ...] = (),
) -> Moves:
    """An approval settles a caution too, so whoever gives it is told of that."""
    caution = repeats.why_ask(scope, run, call, settling.effect_of(scope, call))
    sources = need.untrusted.sources if need.untrusted else ()
    warning = (
        sources and f"The thread has read untrusted content from {', '.join(sources[-_LISTED_SOURCES:])}."
    )
    yield from approvals.open_item(
        scope,
        run,
        call,
        "approval",
        " ".join(filter(None, [opening, *need.reasons, warning or None, caution])),
        finding.arguments,
        asked=need.reasons,
        quorums=need.quorums,
        votes=tuple(by for by in votes if any(quorum.admits(by) for quorum in need.quorums)),
        untrusted=sources,
        _mark=need.untrusted.mark if need.untrusted else "",
        _has_caution=bool(caution),
    )
