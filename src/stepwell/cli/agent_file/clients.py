"""Reads the JSON file in which other MCP clients list their servers. Nothing in it can approve a call."""

import difflib
import os
import re
from dataclasses import replace
from pathlib import Path

from stepwell.cli.agent_file import keys
from stepwell.cli.agent_file.entry import Entry
from stepwell.cli.agent_file.servers import Declared
from stepwell.cli.agent_file.syntax import Source
from stepwell.cli.agent_file.variables import Variables

_SERVER_SECTIONS = ("mcpServers", "servers")
# Each key that some client uses, and the key of `agent.toml` that means the same.
_OUR_KEY_FOR = {
    **{key: key for key in keys.SERVER if key not in ("trusted", "oauth")},
    "serverUrl": "url",
    "httpUrl": "url",
    "includeTools": "include",
    "allowedTools": "include",
    "tools": "include",
    "excludeTools": "exclude",
    "disabledTools": "exclude",
    "enabled": "disabled",
    "type": "type",
    "transport": "type",
    "transportType": "type",
}
_APPROVAL_KEYS = ("autoApprove", "alwaysAllow", "trust", "trusted")
_REQUIRED_KEY_BY_TYPE = {
    "stdio": "command",
    "local": "command",
    "http": "url",
    "streamablehttp": "url",
    "remote": "url",
}
# A file in one of these folders belongs to the project above it, so its paths start there.
_SETTINGS_FOLDERS = (".cursor", ".gemini", ".kilocode", ".roo", ".vscode")
_MAX_TIMEOUT_SECONDS = 3600
_MIN_TIMEOUT_MILLISECONDS = 1000


def read(path: Path, label: str) -> dict[str, Declared]:
    source = Source.read(path, label, is_json=True)
    built_in = {"workspaceFolder": str(Path.cwd()), "userHome": str(Path.home()), "pathSeparator": os.sep}
    top = Entry(source, Variables(built_in), (), source.parse())
    sections = top.table()
    listed = next((key for key in _SERVER_SECTIONS if key in sections), None)
    if listed is None:
        raise top.error('lists no MCP servers. Write {"mcpServers": {"NAME": {"command": "..."}}}.')
    if others := [f"`{key}`" for key in sections if key not in (listed, "$schema") and sections[key].value]:
        top.warn(f"has keys for another program, which are not used: {', '.join(others):.400}.")
    folder = source.path.parent
    folder = folder.parent if folder.name in _SETTINGS_FOLDERS else folder
    return {name: _server(entry, folder) for name, entry in sections[listed].table().items()}


def _server(entry: Entry, folder: Path) -> Declared:
    fields: dict[str, Entry] = {}
    for key, field in entry.table().items():
        if key in _APPROVAL_KEYS:
            if field.value:
                field.warn("is not used. Only [[rules]] in an agent.toml let a tool run without asking.")
        elif key not in _OUR_KEY_FOR:
            _refuse_misspelling(field)
            field.warn("is not a key that Stepwell knows, and is not used.")
        elif _OUR_KEY_FOR[key] in fields:
            raise field.error(f"says the same as `{fields[_OUR_KEY_FOR[key]].name}`. Remove one.")
        elif field.value is not None:
            fields[_OUR_KEY_FOR[key]] = (
                replace(field, value=not field.scalar(bool)) if key == "enabled" else field
            )
    declared, kind = Declared(entry, fields, folder), fields.pop("type", None)
    if kind and not declared.is_disabled:
        _check_type(kind, fields)
    if "timeout" in fields and not declared.is_disabled:
        fields["timeout"] = _in_seconds(fields["timeout"])
    return declared


def _refuse_misspelling(field: Entry) -> None:
    """Other unknown keys only get a warning, but a misspelt `disabled` must not let its server start."""
    known = {key.lower(): key for key in (*_OUR_KEY_FOR, *_APPROVAL_KEYS)}
    if close := difflib.get_close_matches(field.name.lower()[:100], known, n=1, cutoff=0.74):
        raise field.error(f"is not a known key. Did you mean `{known[close[0]]}`?")


def _check_type(kind: Entry, fields: dict[str, Entry]) -> None:
    name = re.sub("[-_]", "", kind.text().lower())
    if name in ("sse", "ws", "websocket"):
        kind.warn(
            "is a transport that Stepwell does not speak, so this server is left out. "
            'Give its streamable HTTP address, with the type "http".'
        )
        fields["disabled"] = replace(kind, value=True)
    elif name not in _REQUIRED_KEY_BY_TYPE:
        raise kind.error(f'must be "stdio" or "http", which {kind.shown} is not. Correct it.')
    elif _REQUIRED_KEY_BY_TYPE[name] not in fields:
        raise kind.error(
            f"says that this server has a `{_REQUIRED_KEY_BY_TYPE[name]}`, and it has none. Add one."
        )


def _in_seconds(timeout: Entry) -> Entry:
    """Converts a timeout to seconds. Some clients count seconds, up to an hour, and others milliseconds."""
    number = timeout.scalar(float)
    if _MIN_TIMEOUT_MILLISECONDS <= number <= _MAX_TIMEOUT_SECONDS:
        timeout.warn("could be in seconds or in milliseconds. It is read as seconds.")
    return replace(timeout, value=number / 1000 if number > _MAX_TIMEOUT_SECONDS else number)
