"""Builds `[redact]` and `[[guards]]`. It is imported only for a file that has one of them."""

import re
from collections.abc import Callable
from typing import Any, get_args

from stepwell.cli.agent_file import keys
from stepwell.cli.agent_file.entry import Entry
from stepwell.errors import UsageError
from stepwell.guards import Guard, Redact
from stepwell.guards.guard import OnFail, Subject


def redact(table: Entry) -> Redact:
    fields = table.fields(keys.REDACT)
    if not (listed := fields.get("patterns")) or not listed.value:
        raise table.error("needs `patterns`: regular expressions in single quotes, as in ['\\d{16}'].")
    options: dict[str, Any] = {"replacement": fields["replacement"].text()} if "replacement" in fields else {}
    items = [listed] if isinstance(listed.value, str) else listed.items()
    return Redact(*(_pattern(item, options) for item in items), **options)


def _pattern(item: Entry, options: dict[str, Any]) -> str:
    # Both slips give a valid expression that matches nothing, so what it was meant for would be stored.
    if isinstance(item.value, str) and "\b" in item.value:
        raise item.error("has \\b in double quotes, where that is a backspace. Put it in single quotes.")
    if isinstance(item.value, str) and re.search(r"\\\\[bdsw]", item.value):
        item.warn("matches a backslash itself. In single quotes, write \\d and not \\\\d.")
    pattern = item.text()
    try:
        Redact(pattern, **options)
    except UsageError:  # Its message may quote a part of the pattern, which may be a secret.
        raise item.error(
            "must be a regular expression, and match neither the empty text nor the replacement. Correct it."
        ) from None
    return pattern


def guards(listed: Entry, read_model: Callable[[Entry], str | None]) -> list[Guard]:
    return [guard for entry in listed.tables("guard") for guard in _guards(entry, read_model)]


def _guards(entry: Entry, read_model: Callable[[Entry], str | None]) -> list[Guard]:
    fields = entry.fields(keys.GUARD)
    if "check" not in fields or "on" not in fields or not (check := fields["check"].text().strip()):
        raise entry.error('needs a `check` in words, and what it is `on`, as in on = "input". Add them.')
    options: dict[str, Any] = {"on": _one_of(fields["on"], get_args(Subject))}
    if "on_fail" in fields:
        options["on_fail"] = _one_of(fields["on_fail"], get_args(OnFail))
    if "model" in fields:
        options["model"] = read_model(fields["model"])
    if "timeout" in fields:
        options["timeout"] = fields["timeout"].scalar(float)
        if options["timeout"] <= 0:
            raise fields["timeout"].error("must be above 0. Give it in seconds.")
    if not (patterns := fields["tools"].patterns() if "tools" in fields else ["*"]):
        raise fields["tools"].error("is empty, so nothing would be checked. Remove it to check every tool.")
    try:
        return [Guard(check, tools=pattern, **options) for pattern in patterns]
    except UsageError as error:
        raise entry.error(f"cannot be used. {error}") from None


def _one_of(entry: Entry, known: tuple[str, ...]) -> str:
    if (word := entry.text().strip().lower()) not in known:
        raise entry.error(f"must be one of {', '.join(known)}, which {entry.shown} is not. Correct it.")
    return word
