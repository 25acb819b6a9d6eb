"""Builds an `MCPServer` from the keys that a file gives for it."""

import os
import re
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import fields as fields_of
from pathlib import Path
from typing import Any

from stepwell.api.capability import Toolset
from stepwell.api.tool import Tool
from stepwell.cli.agent_file import keys
from stepwell.cli.agent_file.entry import Entry
from stepwell.errors import StepwellError, UsageError
from stepwell.mcp import MCPServer, OAuth
from stepwell.toolsets.mcp.secrets.masking import Mask


@dataclass
class Declared:
    """A server that is not built yet. Building comes later so that a disabled server needs no variables."""

    entry: Entry
    fields: dict[str, Entry]
    """The server's entries, under the names in `keys.SERVER` whatever the file called them."""
    folder: Path

    @property
    def is_disabled(self) -> bool:
        return "disabled" in self.fields and self.fields["disabled"].scalar(bool)


@dataclass
class FileServer(Toolset):
    """A server whose errors are masked.

    One that cannot start often quotes its command line, which may hold a variable's value.
    """

    server: MCPServer
    mask: Mask

    async def tools(self) -> Sequence[Tool[..., Any]]:
        try:
            return await self.server.tools()
        except StepwellError as error:
            error.args = (self.mask.text(str(error)),)
            raise error from None


def build(declared: Declared) -> FileServer:
    entry, fields = declared.entry, declared.fields
    if ("command" in fields) == ("url" in fields):
        raise entry.error("needs either a `command` that starts it or a `url`. Give one of the two.")
    kind, unused_keys = (
        ("url", ("args", "env", "cwd")) if "url" in fields else ("command", ("headers", "oauth"))
    )
    for key in unused_keys:
        if key in fields and fields[key].value:
            raise fields[key].error(f"has no use in a server with a `{kind}`. Remove it.")
    options = {
        key: _option(key, field, declared.folder) for key, field in fields.items() if key != "disabled"
    }
    if kind == "command":
        options.setdefault("cwd", declared.folder)
    try:
        server = MCPServer(name=entry.name, **options)
    except UsageError as error:
        problem = str(error)
        if "prefix" in fields:  # The prefix is the only value that the errors of `MCPServer` quote.
            problem = problem.replace(f"prefix={options['prefix']!r}", f"The prefix {fields['prefix'].shown}")
        raise entry.error(f"cannot be used. {problem}") from None
    return FileServer(server, Mask(entry.variables.used.items()))


def _option(key: str, field: Entry, folder: Path) -> Any:
    match key:
        case "command":
            return _command(field, folder)
        case "args":
            return [_argument(item) for item in field.items()]
        case "env" | "headers":
            return {name: _variable_or_header(item) for name, item in field.table().items()}
        case "oauth":
            return _oauth(field)
        case "cwd":
            return field.path(folder)
        case "include" | "exclude":
            return field.patterns()
        case "trusted" | "untrusted":
            return field.scalar(bool)
        case "timeout":
            return _timeout_seconds(field)
        case _:
            return field.text()


def _oauth(table: Entry) -> OAuth:
    options: dict[str, Any] = {
        key: [item.text() for item in field.items()] if key == "scopes" else field.text()
        for key, field in table.fields([each.name for each in fields_of(OAuth)]).items()
    }
    try:
        return OAuth(**options)
    except UsageError as error:
        raise table.error(f"cannot be used. {error}") from None


def _command(field: Entry, folder: Path) -> str:
    command, path = field.text(), field.path(folder)
    is_path = "/" in command or os.sep in command
    has_arguments = re.search(r"^[\w.-]+ | -", re.sub(r"\$\{.*?\}", "x", str(field.value)))
    if has_arguments and not shutil.which(path if is_path else command):
        raise field.error('must be the program alone. Put what follows it in `args`: ["one", "two"].')
    if is_path:
        return str(path)
    if not command or shutil.which(command):
        return command
    # pip puts a server beside Stepwell's own program, and that folder is not on PATH unless its environment
    # is activated.
    return shutil.which(command, path=sysconfig.get_path("scripts")) or command


def _argument(item: Entry) -> str:
    if isinstance(item.value, str) and re.match("[\u2013\u2014]-?[a-z]", item.value):
        raise item.error("starts with a long dash, as a word processor makes it. Type - or -- in its place.")
    return item.argument()


def _variable_or_header(item: Entry) -> str:
    # These tables take any key, so a setting that slipped below their header would be lost in silence.
    table = str(item.keys[-2])
    if item.name in keys.ALL and item.source.is_under_header(table, item.name):
        raise item.error(
            "is in the wrong place: a key belongs to the last [table] above it. Move it up. "
            f'If it is meant for `{table}`, write {table} = {{ {item.name} = "..." }}.'
        )
    return item.argument()


def _timeout_seconds(field: Entry) -> float | None:
    if field.value is False:  # TOML has no null.
        return None
    if (seconds := float(field.scalar(float))) <= 0:
        raise field.error("must be above 0. Give it in seconds, or write false for no limit.")
    return seconds
