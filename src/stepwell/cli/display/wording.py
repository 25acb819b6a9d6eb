"""Phrases that the live view, the listings and the timeline share."""

from typing import NamedTuple

from stepwell.cli.display import escaping
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.messages import Attachment, Citation, Image, ToolCall, parse_arguments
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny, Retry
from stepwell.kernel.format.run_result import Reason

TRACE_FIELDS = ("dispatch_id", "session_id", "transport_request_id", "parent_run_id", "parent_thread_id")
MAX_BRIEF_CHARACTERS = 200


class Line(NamedTuple):
    label: str
    text: str
    style: str = ""


def brief(text: str) -> str:
    cut = "..." if len(text) > MAX_BRIEF_CHARACTERS else ""
    return escaping.exact(text[:MAX_BRIEF_CHARACTERS]) + cut


def tokens(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    cost = f", ${usage.cost:.4f}" if usage.cost else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{reasoning}{cost}"


def attachment(given: Attachment) -> str:
    if isinstance(given, Image):
        return f"[image] {escaping.exact(given.url.partition(';base64,')[0])}"
    facts = [given.media_type, given.url or f"{given.size:,} bytes", "" if given.url else given.ref]
    return escaping.exact(f"[file] {given.name or 'with no name'} ({', '.join(filter(None, facts))})")


def source(citation: Citation) -> str:
    """Its address is never cut, so that it can be copied."""
    words = brief(citation.title or ("" if citation.url else citation.quote or "A source"))
    return f"{words} {escaping.exact(citation.url or '')}".strip()


def status(word: str, reason: Reason | None) -> str:
    return word if reason in (None, Reason.ANSWER, Reason.CANCELLED) else f"{word} ({reason})"


def call_arguments(call: ToolCall) -> str:
    try:
        return escaping.as_json(parse_arguments(call.arguments))
    except ValueError:
        return escaping.exact(call.arguments)


def by(name: str | None) -> str:
    return f" by {escaping.exact(name)}" if name else ""


def decision(given: Decision) -> str:
    match given:
        case Approve():
            edited = "" if given.arguments is None else f", edited to {escaping.as_json(given.arguments)}"
            only = f" with {escaping.as_json(given.matching)}" if given.matching else ""
            wider = " in all of the owner's threads" if given.scope == "owner" else ""
            always = f", and always{only}{wider}" if given.always else ""
            return f"approved{by(given.by)}{edited}{always}"
        case Deny():
            return f"denied{by(given.by)}" + (f": {given.reason}" if given.reason else "")
        case Answer():
            return f"answered{by(given.by)}: {escaping.as_json(given.value)}"
        case Retry():
            return f"retry allowed{by(given.by)}"


def grant(given: Grant) -> str:
    """What it allows, where, and until when."""
    calls = f"with {escaping.as_json(given.matching)}" if given.matching else "with any arguments"
    where = (
        f"thread {given.root}" if given.root else f"{given.owner}'s threads with {given.agent or 'its agent'}"
    )
    until = f", until {escaping.local_time(given.expires_at)}" if given.expires_at else ""
    return f"{escaping.exact(given.tool)} {calls}, in {escaping.exact(where)}{until}"


def node(name: str, status: str, error: str | None = None, deadline: float | None = None) -> str:
    if status == "running":
        until = f", and waits until {escaping.local_time(deadline)}" if deadline else ""
        return f"{escaping.exact(name)} started{until}"
    return f"{escaping.exact(name)} {status}" + (f": {error}" if error else "")


def facts(source: object, *names: str) -> str:
    """Those of these fields that are set, as in "thread t1, session s2"."""
    given = {name.removesuffix("_id").replace("_", " "): getattr(source, name) for name in names}
    return ", ".join(f"{label} {escaping.exact(str(value))}" for label, value in given.items() if value)
