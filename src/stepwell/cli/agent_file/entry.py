"""One value of an agent file, with its place in the file. A value is checked when it is read."""

import logging
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from stepwell.cli.agent_file.syntax import BACKSLASHES, Source
from stepwell.cli.agent_file.variables import Variables
from stepwell.errors import UsageError

log = logging.getLogger("stepwell")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number, such as 30 or 0.5"}
# In double quotes "C:\temp\new" is valid, but it holds a tab and a line break instead of two backslashes.
_SWALLOWED_BACKSLASH = re.compile(r"(?:\b[A-Za-z]:|^\.\.?|^\\[\w.-]+|^\$\{\w+\})[\t\n\r][a-z]+|[\b\f]")


@dataclass(frozen=True)
class Entry:
    source: Source
    variables: Variables
    keys: tuple[str | int, ...]
    """The keys and list indexes that lead to the value from the top of the file."""
    value: object
    """The value as it is written. An error may quote this, but never what a variable in it holds."""

    @property
    def name(self) -> str:
        return str(self.keys[-1])

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self._place()} {problem}")

    def warn(self, problem: str) -> None:
        log.warning("%s %s", self._place(), problem)

    def table(self) -> dict[str, "Entry"]:
        if not isinstance(self.value, dict):
            header = ".".join(map(str, self.keys))
            form = '{"key": "value"}' if self.source.is_json else f"[{header}], in single brackets"
            raise self.error(f"must be a table of keys and values. Write it as {form}.")
        return {key: self._child(key, value) for key, value in self.value.items()}

    def fields(self, known: Collection[str]) -> dict[str, "Entry"]:
        """Reads a table that may hold only the `known` keys."""
        for key, entry in (fields := self.table()).items():
            if key not in known:
                raise entry.error(
                    f"is not a known key. The keys here are: {', '.join(known)}. "
                    "Correct it or move it: a key belongs to the last [table] above it."
                )
        return fields

    def items(self) -> list["Entry"]:
        if not isinstance(self.value, list):
            raise self.error('must be a list, in brackets, with each item in its own quotes: ["one", "two"].')
        return [self._child(index, item) for index, item in enumerate(self.value)]

    def tables(self, noun: str) -> list["Entry"]:
        if not isinstance(self.value, list) or not all(isinstance(item, dict) for item in self.value):
            raise self.error(
                f"must be a list of {noun}s. Start each {noun} with [[{self.name}]], in double brackets."
            )
        return self.items()

    def text(self) -> str:
        if self.value is None:
            raise self.error("is null. Give it text in quotes, or remove it.")
        if not isinstance(self.value, str):
            raise self.error("must be text. Write it in one pair of quotes, with no brackets.")
        for found in _SWALLOWED_BACKSLASH.finditer(self.value):
            if msgspec.json.encode(found[0]).decode()[1:-1] in self.source.text:
                raise self._swallowed_backslash()
        try:
            return self.variables.expand(self.value)
        except UsageError as error:
            raise self.error(str(error)) from None

    def argument(self) -> str:
        """Reads an argument, a variable or a header.

        These are always text, so `8080` and `true` need no quotes.
        """
        if isinstance(self.value, int):
            return str(self.value).lower()
        if isinstance(self.value, str) and re.fullmatch(r"(Bearer )?(\$[A-Z_]\w+|%[A-Z_]\w+%)", self.value):
            self.warn("is passed on as it is written. For a variable's value, write ${NAME}.")
        return self.text()

    def path(self, folder: Path) -> Path:
        if isinstance(self.value, str) and re.search(r"[\x00-\x1f]", self.value):
            raise self._swallowed_backslash()
        path = Path(self.text())
        try:
            return folder / (path.expanduser() if "~" in str(self.value) else path)
        except RuntimeError:
            raise self.error("starts with a ~ that is nobody's home folder. Write ~/ for yours.") from None

    def scalar(self, kind: type) -> Any:
        """Reads a value of type `kind`. A number or a flag may be in quotes, so that it can be a variable."""
        if kind is str:
            return self.text()
        given = self.text().strip() if isinstance(self.value, str) else self.value
        try:
            value: Any = msgspec.convert(given, kind, strict=False)
            if math.isfinite(value):
                return value
        except (msgspec.ValidationError, OverflowError, UnicodeError):
            pass
        raise self.error(f"must be {_KINDS[kind]}, which {self.shown} is not. Correct it.")

    def patterns(self) -> list[str]:
        patterns = []
        for entry in [self] if isinstance(self.value, str) else self.items():
            patterns.append(pattern := entry.text())
            # Such a pattern would match no tool, so a `deny` rule would silently forbid nothing.
            if not re.fullmatch(r"[^\s,|;]+", pattern):
                raise entry.error('must be one name or pattern. Write several as a list: ["one", "two_*"].')
        return patterns

    @property
    def shown(self) -> str:
        """The value in a form that is safe to quote in an error."""
        has_variable = isinstance(self.value, str) and "${" in self.value
        return f"the value of {self.value!r:.80}" if has_variable else f"{self.value!r:.80}"

    def _swallowed_backslash(self) -> UsageError:
        return self.error(
            f"has a path in which \\t, \\n or the like became a control character. {BACKSLASHES}"
        )

    def _child(self, key: str | int, value: object) -> "Entry":
        return replace(self, keys=(*self.keys, key), value=value)

    def _place(self) -> str:
        path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return f"{self.source.label}: `{path[1:]:.200}`" if path else self.source.label
