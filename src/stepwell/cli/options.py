"""Arguments that several commands share, and how their values are read."""

import getpass
import re
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from typer import Argument, Option

from stepwell.errors import UsageError
from stepwell.kernel.format.validation import check_json
from stepwell.kernel.format.values import Json

AppArgument = Annotated[
    str, Argument(metavar="APP", help="file.py[:name], module[:name], agent.toml or an mcpServers file.")
]
ThreadArgument = Annotated[str, Argument(metavar="THREAD", help="The thread's id.")]
ThreadsArgument = Annotated[list[str] | None, Argument(metavar="THREAD", help="Default: all threads.")]
Store = Annotated[
    str | None,
    Option(
        "--store",
        metavar="PATH|URL",
        help="A SQLite file or a postgresql:// URL. Default: STEPWELL_STORE, else .stepwell/stepwell.db.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document, and ask nothing.")]
By = Annotated[str | None, Option("--by", metavar="NAME", help="Who you are. Default: your user name.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first. Required without a terminal.")]
Retention = Annotated[
    str | None,
    Option("--retention", metavar="AGE", help="Keep deleting finished threads older than this, such as 90d."),
]
Grace = Annotated[
    int, Option("--grace", min=0, metavar="SECONDS", help="How long running writes may take after SIGTERM.")
]

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def who(given: str | None) -> str | None:
    try:
        return given or getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container may run as a user that has no name.
        return None


def json_value(label: str, text: str) -> Json:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{label} is not JSON ({error}). Check its quotes: JSON uses double ones.") from None
    check_json(label, value)
    return value


def json_object(label: str, text: str) -> dict[str, Json]:
    if not isinstance(value := json_value(label, text), dict):
        raise UsageError(f'{label} must be a JSON object, such as {{"name": "value"}}.')
    return value


def age_seconds(text: str, what: str = "an age") -> float:
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhdw])", text.strip())):
        raise UsageError(f"{text!r} is not {what}. Give a number and a unit: 45s, 90m, 12h, 30d or 2w.")
    return float(found[1]) * _UNIT_SECONDS[found[2]]


def time_seconds(text: str, now: float) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        try:
            return max(now - age_seconds(text), 0)
        except UsageError:
            raise UsageError(
                f"{text!r:.80} is not a time. Give 2026-03-01, 2026-03-01T09:00+01:00, or an age such as 7d."
            ) from None
    return max((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp(), 0)
