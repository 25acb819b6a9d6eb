"""Showing a pending item, and asking a person to decide it."""

from stepwell.cli import options
from stepwell.cli.display import escaping
from stepwell.cli.display.terminal import Stream, Terminal
from stepwell.errors import UsageError
from stepwell.kernel.format.pending import (
    Answer,
    Approve,
    Checked,
    Decision,
    Deny,
    Pending,
    PendingKind,
    Retry,
)
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import votes

_TITLES: dict[PendingKind, str] = {
    "approval": "Approval needed",
    "question": "Question",
    "frontend_tool": "Result needed",
    "uncertain": "Outcome unknown",
}
_CHOICES: dict[PendingKind, tuple[str, ...]] = {
    "approval": ("approve", "always", "deny", "edit", "later"),
    "question": ("answer", "deny", "later"),
    "frontend_tool": ("answer", "deny", "later"),
    "uncertain": ("happened", "retry", "deny", "later"),
}
_KEYS = {"always": "w"}
"""The letter of a choice, if that is not its first."""
# These hold only for approvals: "yes" to an uncertain call could mean that it happened, or to run it again.
_YES_OR_NO = {"y": "approve", "yes": "approve", "n": "deny", "no": "deny"}
_IF_DENIED: dict[Checked, str] = {
    "input": "The model does not see it, and the run ends.",
    "result": "The model is told that it was withheld. The call has been made already.",
    "answer": "It is not given out, and the model is told why.",
}
_MARGIN = 13


def show_item(stream: Stream, item: Pending) -> None:
    """Nothing is shortened: a person must see all of what they allow."""
    subject = item.subject if item.tool or item.phase or item.about else "a paused reply"
    title = "Undo failed" if item.is_failed_undo else _TITLES[item.kind]
    stream.line((f"{title}: ", "bold yellow"), (escaping.exact(subject), "bold"))
    is_own = item.thread == item.root
    fields = {
        "id": [escaping.exact(item.id)],
        "thread": [escaping.exact(item.root + (f" (agent {item.agent})" if item.agent and is_own else ""))],
        "asked by": [] if is_own else [escaping.exact(f"{item.agent}, on the child thread {item.thread}")],
        "expires": [escaping.local_time(item.expires_at)] if item.expires_at else [],
        "question" if item.kind == "question" else "reason": _text(stream, item.reason),
        "untrusted": _text(stream, ", ".join(item.untrusted)),
        "approved": _text(stream, f"by {', '.join(item.votes)}") if item.votes else [],
        "needs": _text(stream, "\n".join(votes.still_needed(item))),
        "command": [escaping.as_json(item.command)] if item.command else [],
    }
    if item.about:
        for name, value in item.arguments.items():
            fields[name] = _text(stream, value) if isinstance(value, str) else _json(stream, value)
        fields["if denied"] = _text(stream, _IF_DENIED[item.about])
    else:
        fields["arguments" if item.phase is None else "claim"] = _json(stream, item.arguments)
    for label, lines in fields.items():
        for number, line in enumerate(lines):
            stream.line((f"  {'' if number else label}".ljust(_MARGIN), "dim"), line)


def _text(stream: Stream, text: str) -> list[str]:
    return stream.wrap("\n".join(map(escaping.exact, text.split("\n"))), _MARGIN) if text else []


def _json(stream: Stream, value: Json) -> list[str]:
    line = escaping.as_json(value)
    return [line] if len(stream.wrap(line, _MARGIN)) == 1 else escaping.as_json(value, 2).split("\n")


def decide(terminal: Terminal, item: Pending, by: str | None) -> Decision | None:
    """Returns None if the person leaves it for later."""
    show_item(terminal.err, item)
    if item.kind == "uncertain":
        terminal.err.paragraph(
            "Find out whether it took effect. Choose happened if it did, retry to run it again, "
            "or deny to leave it.",
            indent=2,
        )
    while (choice := _choose(terminal, item, by)) != "later":
        try:
            if decision := _complete(terminal, item, choice, by):
                return decision
        except UsageError as error:
            terminal.err.line((str(error), "red"))
    return None


def _choose(terminal: Terminal, item: Pending, by: str | None) -> str:
    is_offered = {"edit": bool(item.call_id), "always": votes.may_grant(item, by)}
    keys = {x: _KEYS.get(x, x[0]) for x in _CHOICES[item.kind] if is_offered.get(x, True)}
    words = {spelling: choice for choice, key in keys.items() for spelling in (choice, key)}
    words |= _YES_OR_NO if item.kind == "approval" else {}
    prompt = " / ".join(choice.replace(key, f"[{key}]", 1) for choice, key in keys.items()) + "? "
    while True:
        terminal.drop_typed_ahead()  # Otherwise a later line of a paste could pass for a choice.
        if (typed := terminal.ask(prompt)) is None:
            return "later"
        if choice := words.get(typed.strip().lower()):
            return choice


def _complete(terminal: Terminal, item: Pending, choice: str, by: str | None) -> Decision | None:
    """Ask for the rest of the decision. None goes back to the choice."""
    match choice:
        case "approve":
            return Approve(item.id, by=by)
        case "always":
            return _always(terminal, item, by)
        case "retry":
            return Retry(item.id, by=by)
        case "deny":
            reason = terminal.ask("Reason (optional): ")
            return None if reason is None else Deny(item.id, reason.strip() or None, by=by)
        case "edit":
            draft = escaping.as_json(item.arguments)
            text = terminal.ask("Approve with these arguments: ", draft)
            if text == draft:  # Otherwise an Enter that is held down after `edit` would approve.
                raise UsageError("Nothing was changed. Choose approve to allow the call as it is.")
            return Approve(item.id, options.json_object("That", text), by=by) if text else None
        case _:
            text = terminal.ask("Answer: " if item.kind == "question" else "Its result: ")
            return Answer(item.id, text, by=by) if text else None


def _always(terminal: Terminal, item: Pending, by: str | None) -> Approve | None:
    if not item.arguments:
        return Approve(item.id, by=by, always=True)
    terminal.drop_typed_ahead()
    question = f"In this thread, allow {escaping.exact(item.tool)} with [t]hese values, or with [a]ny? "
    match (terminal.ask(question) or "").strip().lower():
        case "t" | "these":
            return Approve(item.id, by=by, always=True, matching=item.arguments)
        case "a" | "any":
            return Approve(item.id, by=by, always=True)
    return None


def confirm_deletion(terminal: Terminal, what: str, yes: bool) -> bool:
    """If the person declines, it says so."""
    return confirm(terminal, f"delete {what} for good", yes, "Nothing was deleted.")


def confirm(terminal: Terminal, action: str, yes: bool, if_declined: str = "Nothing was changed.") -> bool:
    if yes:
        return True
    if not terminal.can_ask:
        raise UsageError(f"This would {action}, and there is nobody to ask. Add --yes.")
    terminal.drop_typed_ahead()
    typed = terminal.ask(f"This will {escaping.exact(action)}. Go on? [y/N] ") or ""
    if typed.strip().lower() in ("y", "yes"):
        return True
    terminal.err.line(if_declined)
    return False
