"""Expands `${NAME}` and `${NAME:-default}`. It takes one pass, so what a variable holds is never expanded."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from stepwell.errors import UsageError

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?"
)


class Variables:
    def __init__(self, built_in: Mapping[str, str] | None = None) -> None:
        # Windows has no PWD, and elsewhere it is stale unless a shell started this process.
        self._built_in = {"PWD": str(Path.cwd()), **(built_in or {})}
        self.used: dict[str, str] = {}
        """The values that were taken from the environment, so that they can be kept out of errors."""
        self.has_given_the_folder = False
        """Whether any value so far depends on the working folder."""

    def expand(self, written: str) -> str:
        return _REFERENCE.sub(self._value, written)

    def _value(self, found: re.Match[str]) -> str:
        name, default = found["name"], found["default"]
        if found[0] == "$${":
            return "${"
        if name is None:
            raise UsageError(
                "has a ${ that is not a variable. Write ${NAME} or ${NAME:-default}, with no ${ inside, "
                "or $${ for the two characters themselves."
            )
        if name in self._built_in:
            self.has_given_the_folder |= name in ("PWD", "workspaceFolder")
            return self._built_in[name]
        value = os.environ.get(name)
        if default is not None and not value:
            return default
        if value is None:
            raise UsageError(
                f"needs the environment variable {name}, which is not set. "
                f"Set it, or give a default: ${{{name}:-default}}."
            )
        self.used[name] = value
        return value
