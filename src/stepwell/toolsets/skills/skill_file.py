"""Reads a `SKILL.md`.

Published skills bend the Agent Skills format in many ways, and its guide asks clients to be lenient. A YAML
parser alone would refuse many of them. So each of the three fields that are used is read by itself, and a
mistake in any other field does not matter.
"""

import re
import textwrap
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stepwell.errors import UsageError
from stepwell.kernel.format.values import clean

if TYPE_CHECKING:
    from yaml import ScalarNode

MAX_FRONT_MATTER_CHARACTERS = 20_000
MAX_NAME_CHARACTERS = 200
_MAX_CHARACTERS_BY_FIELD = {"name": MAX_NAME_CHARACTERS, "description": 4096, "compatibility": 4096}
_OPENING = re.compile(r"\s*+(?:<!--(?:(?!-->).)*+-->\s*+)*+---[^\S\n]*\n", re.S)
_CLOSING = re.compile(r"^---[^\S\n]*$", re.M)
# Text that was copied from a web page or typed with an input method has these spaces, which YAML does not
# treat as spaces.
_OTHER_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_FIELD = re.compile(
    rf"""["']?({"|".join(_MAX_CHARACTERS_BY_FIELD)})["']? *[:\uff1a]|["']?([\w.$/-]+)["']? *:(?!\S)""", re.I
)
_COMMENT_LINE = re.compile(r"#|\s+#(?!\S)")
_QUOTED = re.compile(r"\"([^\"]*)\"|'(.*)'|\u201c(.*)\u201d|[>|][+-]?\s(.*)", re.S)


class Skill(NamedTuple):
    name: str
    description: str
    compatibility: str
    body: str


class _Field(NamedTuple):
    line: int
    lines: list[str]
    """The field's lines as they are written, starting after the colon."""


def parse(text: str, path: Path) -> Skill:
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    if not opening or not closing:
        raise UsageError(
            f"{path} {'never closes its' if opening else 'does not start with'} front matter. Start the file "
            "with a line `---`, then `name:` and `description:`, then another line `---`."
        )
    if closing.start() > MAX_FRONT_MATTER_CHARACTERS:
        raise UsageError(
            f"{path} has more than {MAX_FRONT_MATTER_CHARACTERS:,} characters of front matter. Shorten it."
        )
    front_matter = textwrap.dedent(_OTHER_SPACES.sub(" ", text[opening.end() : closing.start()]))
    fields = _split_fields(front_matter, opening[0].count("\n") + 1)
    scalars = _yaml_scalars(front_matter)
    name, description, compatibility = (
        _checked_text(key, fields.get(key) or fields.get(key.title(), []), scalars.get(key), path)
        for key in _MAX_CHARACTERS_BY_FIELD
    )
    if not description:
        raise UsageError(f"{path} has no `description`. Add a line `description: ...` to its front matter.")
    if not (name := as_name(name) or as_name(path.parent.name)):
        raise UsageError(f"{path} has no `name`. Add a line `name: ...` to its front matter.")
    return Skill(name, description, compatibility, text[closing.end() :].lstrip("\n").rstrip())


def as_name(written: str) -> str:
    """`PDF Tools` becomes `pdf-tools`. A name that follows the format stays as it is."""
    letters = unicodedata.normalize("NFKC", clean(written)).lower()
    kept = (x if x in "_-.:+" or unicodedata.category(x)[0] in "LMN" else " " for x in letters)
    return "-".join("".join(kept).split())[:MAX_NAME_CHARACTERS]


def _split_fields(front_matter: str, first_line: int) -> dict[str, list[_Field]]:
    """Splits the front matter into fields. Each starts at the left margin and runs up to the next."""
    fields: dict[str, list[_Field]] = {}
    current: list[str] = []
    for number, line in enumerate(front_matter.split("\n"), first_line):
        if start := _FIELD.match(line):
            current = [line[start.end() :]]
            fields.setdefault(start[1] or start[2], []).append(_Field(number, current))
        else:
            current.append(line)
    return fields


def _yaml_scalars(source: str) -> dict[str, "ScalarNode"]:
    """Returns the fields that YAML reads as single values, or none if the text is not valid YAML."""
    import yaml

    try:
        # `compose` builds no objects, so no tag is acted on, no alias is expanded, and `name: 007` stays as
        # it was typed.
        top = yaml.compose(source, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return {}
    pairs = top.value if isinstance(top, yaml.MappingNode) else ()
    return {key.value: node for key, node in pairs if key.id == node.id == "scalar"}


def _checked_text(key: str, fields: list[_Field], scalar: "ScalarNode | None", path: Path) -> str:
    """Returns a field's checked value on one line, so that it cannot pass for another entry in the list of
    skills.
    """
    if len(fields) > 1:
        raise UsageError(f"{path}, line {fields[1].line}: `{key}` is there twice. Keep one.")
    place = f"{path}, line {fields[0].line}" if fields else str(path)
    text = _intended_text(key, fields[0].lines, scalar) if fields else scalar.value if scalar else ""
    if control := _CONTROL.search(text):
        raise UsageError(f"{place}: `{key}` holds the control character {control[0]!r}. Delete it.")
    text = " ".join(clean(text).split())
    if len(text) > (limit := _MAX_CHARACTERS_BY_FIELD[key]):
        raise UsageError(f"{place}: `{key}` has {len(text):,} characters. Shorten it to {limit:,}.")
    return text


def _intended_text(key: str, lines: list[str], scalar: "ScalarNode | None") -> str:
    """Chooses between YAML's reading of a field and the text as it is written.

    Unquoted prose is taken as it is written, because YAML would refuse a `: ` in it and cut it off at a ` #`.
    """
    scalar = scalar or _yaml_scalars("field: " + "\n".join(lines)).get("field")
    written = "\n".join([lines[0], *(line for line in lines[1:] if not _COMMENT_LINE.match(line))]).strip()
    if written in ("null", "~") or (written.startswith("# ") and scalar and not scalar.value):
        return ""
    # YAML reads `"Ship" #1 orders` as a string and a comment, but people put a space after the # of a
    # comment.
    is_prose = re.fullmatch(r"""(["'])[^"']*\1 +#\S.*""", written, re.S)
    if scalar and (key == "name" or (scalar.style and not is_prose) or written.startswith(("*", "&", "!!"))):
        return _CONTROL.sub(" ", scalar.value)  # An escape such as `\b` is most often part of a Windows path.
    quoted = _QUOTED.fullmatch(written)
    return quoted[quoted.lastindex or 0] if quoted else written
