"""Makes text from users, models and tools safe to print: nothing in it can drive a terminal or hide."""

import json
import re
from datetime import datetime

from stepwell.kernel.format.values import Json

# These are the controls other than tab and newline, bidi marks, line separators, surrogates and tags.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
# Python calls these printable, but they draw nothing: fillers, variation selectors, the blank Braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_NOT_PLAIN = re.compile("[^ -~]")
_NOT_ASCII = re.compile("[^\n -~]")


def _escape(found: re.Match[str]) -> str:
    """Spell it as JSON does, so that escaped JSON still means the same."""
    return json.dumps(found[0])[1:-1]


def is_hidden(character: str) -> bool:
    return not character.isprintable() or bool(_BLANK.match(character))


def prose(text: str) -> str:
    """Text to be read. Lines and tabs stay, and so do the joiners that emoji and many scripts need."""
    return _UNSAFE.sub(_escape, text.replace("\r\n", "\n"))


def exact(text: str) -> str:
    """Text to be checked: one line, on which every character can be seen."""
    return _NOT_PLAIN.sub(lambda found: _escape(found) if is_hidden(found[0]) else found[0], text)


def as_json(value: Json, indent: int | None = None) -> str:
    """JSON that reads back as `value`, with every character visible."""
    return "\n".join(map(exact, json.dumps(value, ensure_ascii=False, indent=indent).split("\n")))


def ascii_json(line: str) -> str:
    """The same JSON, in a form that no terminal, shell or code page changes."""
    return _NOT_ASCII.sub(_escape, line)


def local_time(seconds: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    try:
        return datetime.fromtimestamp(seconds).astimezone().strftime(form)
    except (OverflowError, OSError, ValueError):
        return f"{seconds:g} s after 1970"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
