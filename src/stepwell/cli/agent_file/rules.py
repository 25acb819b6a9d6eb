"""Builds the `[[rules]]` of an agent file."""

from typing import Any

from stepwell.api.rules import Rule
from stepwell.cli.agent_file import keys
from stepwell.cli.agent_file.entry import Entry
from stepwell.errors import UsageError
from stepwell.kernel.format.config import VERDICTS

_OPTIONS = {
    "allow": ("despite_untrusted",),
    "ask": ("reason", "approvers", "who", "exclude_requester"),
    "deny": ("reason",),
}


def build(listed: Entry) -> list[Rule]:
    return [rule for entry in listed.tables("rule") for rule in _rules(entry)]


def _rules(entry: Entry) -> list[Rule]:
    fields = entry.fields(keys.RULE)
    verdicts = [verdict for verdict in VERDICTS if verdict in fields]
    if len(verdicts) != 1:
        raise entry.error(
            'needs exactly one of `allow`, `ask` and `deny`, as in ask = ["git_commit"]. '
            "Start each rule with a [[rules]] line of its own."
        )
    verdict = verdicts[0]
    patterns = fields.pop(verdict).patterns()
    options = {key: _option(field, verdict) for key, field in fields.items()}
    try:
        return [getattr(Rule, verdict)(pattern, **options) for pattern in patterns]
    except UsageError as error:
        problem = str(error)
        if "approvers" in fields:
            problem = problem.replace(f"approvers={options['approvers']}", "`approvers`")
        raise entry.error(f"cannot be used. {problem}") from None


def _option(field: Entry, verdict: str) -> Any:
    if field.name not in _OPTIONS[verdict]:
        if field.name == "reason":
            raise field.error("is shown only for `ask` and `deny`. Make it a # comment.")
        home = next(other for other, names in _OPTIONS.items() if field.name in names)
        raise field.error(f"belongs in an `{home}` rule, and this one is `{verdict}`. Move it there.")
    if field.name == "who":
        return [_name(item) for item in field.items()]
    return field.scalar({"reason": str, "approvers": int}.get(field.name, bool))


def _name(item: Entry) -> str:
    if not (name := item.text().strip()).isprintable() or not name:
        raise item.error("must be a name, on one line. Correct it, or remove it.")
    if "," in name:
        item.warn('is read as one name. Give each name its own quotes: ["ann", "bob"].')
    return name
