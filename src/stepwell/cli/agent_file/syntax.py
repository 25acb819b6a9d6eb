"""Reads and parses a TOML or JSON file. No error quotes a value, since it may be a secret."""

import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.errors import UsageError
from stepwell.toolsets import folders
from stepwell.toolsets.text import decode

MAX_FILE_BYTES = 1_000_000
BACKSLASHES = "In double quotes, a backslash starts an escape. Write a Windows path with / or with \\\\."
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
# Strings are matched too, so that nothing inside one is taken for a comment or a comma.
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")


@dataclass(frozen=True)
class Source:
    path: Path
    label: str
    """What errors call the file."""
    text: str
    is_json: bool

    @classmethod
    def read(cls, path: Path, label: str, *, is_json: bool) -> "Source":
        data = folders.read(None, path, label, MAX_FILE_BYTES)
        return cls(path.absolute(), label, decode(data, label), is_json)

    def parse(self) -> object:
        if not self.text.strip():
            raise UsageError(f"{self.label} is empty. Write the agent in it, and save it.")
        try:
            return self._parse_json() if self.is_json else tomllib.loads(self.text)
        except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
            raise UsageError(
                f"{self.label} is not valid {'JSON' if self.is_json else 'TOML'}: {error}. "
                f"Check that text is in straight quotes, and that spaces are plain ones. {BACKSLASHES}"
            ) from None
        except UsageError:
            raise
        except (RecursionError, ValueError):
            raise UsageError(f"{self.label} has too deep a list or too long a number. Remove it.") from None

    def is_under_header(self, table: str, key: str) -> bool:
        """Says whether `key` starts a line below a header that ends in `table`, as `[servers.a.env]` does.

        `tomllib` does not say whether a table was written with a header or in braces.
        """
        header = re.compile(rf"[^\]\n]*\.[ \t]*{re.escape(table)}[ \t]*\]")
        assignment = re.compile(rf"^[ \t]*{re.escape(key)}[ \t]*=", re.M)
        sections = re.split(r"^[ \t]*\[", self.text, flags=re.M)
        return any(header.match(section) and assignment.search(section) for section in sections)

    def _parse_json(self) -> object:
        """Allows comments and trailing commas, as the editors that write these files do."""

        def blank_out(found: re.Match[str]) -> str:
            # Spaces take their place, so that an error still gives the right line and column.
            return found[1] or re.sub("[^\n]", " ", found[0])

        def refuse_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            table: dict[str, Any] = {}
            for key, value in pairs:
                if key in table:
                    raise UsageError(f"{self.label}: the key `{key}` is given twice. Remove or rename one.")
                table[key] = value
            return table

        plain = _TRAILING_COMMA.sub(blank_out, _COMMENT.sub(blank_out, self.text))
        return json.loads(plain, object_pairs_hook=refuse_duplicates)
