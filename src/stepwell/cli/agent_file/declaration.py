"""Builds the agent that a file declares."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin

import msgspec

from stepwell.api.agent import MIN_WINDOW_TOKENS, AgentSpec
from stepwell.api.capability import Capability, Toolset
from stepwell.api.memory import LongTermMemory
from stepwell.cli.agent_file import clients, keys, rules, servers
from stepwell.cli.agent_file.entry import Entry
from stepwell.cli.agent_file.servers import Declared, FileServer
from stepwell.cli.agent_file.syntax import Source
from stepwell.cli.agent_file.variables import Variables
from stepwell.cli.agent_file.working_folder import WorkingFolder
from stepwell.errors import UsageError
from stepwell.kernel.format.config import VERDICTS, Limits, Verdict
from stepwell.kernel.format.model import ModelSettings, ProviderTool, ProviderToolName
from stepwell.kernel.format.validation import MAX_ID_CHARACTERS, check_id, check_json
from stepwell.kernel.format.values import Json, as_text
from stepwell.models import resolve
from stepwell.models.local.weights import is_path
from stepwell.toolsets.knowledge.toolset import Knowledge
from stepwell.toolsets.skills.toolset import Skills

SUFFIXES = (".toml", ".json", ".jsonc")
DEFAULT_RULE: Verdict = "ask"
"""This is stricter than in code, because others wrote these tools and a server may add one at any time."""
T = TypeVar("T")
SettingsTable = TypeVar("SettingsTable", Limits, ModelSettings)


def load(path: Path, label: str) -> AgentSpec:
    """Reads and checks the file, without starting any server. Errors call the file `label`."""
    if path.suffix.lower() != ".toml":
        if not (tools := _build_enabled(declared := clients.read(path, label))):
            raise UsageError(f"{label} has no MCP server to use. Add one, or enable one.")
        tied = _working_folder(each.entry for each in declared.values())
        return AgentSpec(name=_default_name(path), tools=tools, capabilities=tied, default_rule=DEFAULT_RULE)
    source = Source.read(path, label, is_json=False)
    top = Entry(source, Variables(), (), source.parse()).fields(keys.TOP)
    fallbacks = top["fallback_models"].items() if "fallback_models" in top else []
    return AgentSpec(
        _model(top["model"]) if "model" in top else None,
        name=_name(top["name"]) if "name" in top else _default_name(path),
        instructions=top["instructions"].text() if "instructions" in top else "",
        fallback_models=[spec for entry in fallbacks if (spec := _model(entry))],
        settings=_settings_table(ModelSettings, top.get("settings")),
        limits=_settings_table(Limits, top.get("limits")),
        rules=rules.build(top["rules"]) if "rules" in top else (),
        default_rule=_verdict(top["default_rule"]) if "default_rule" in top else DEFAULT_RULE,
        tools=[
            *_build_enabled(declared := _servers(top, source.path.parent)),
            *_folder_toolsets(top, source.path.parent),
            *(_provider_tools(top["provider_tools"]) if "provider_tools" in top else ()),
        ],
        tool_search=_tool_search(top["tool_search"]) if "tool_search" in top else None,
        context_window=_window(top["context_window"]) if "context_window" in top else None,
        memory=_construct(top["memory"], LongTermMemory, top["memory"].text()) if "memory" in top else None,
        semantic_search="semantic_search" in top and top["semantic_search"].scalar(bool),
        # This comes last, because only then have all the variables been read.
        capabilities=[
            *_guards(top),
            *([_workspace(top["workspace"])] if "workspace" in top else ()),
            *_working_folder([*top.values(), *(each.entry for each in declared.values())]),
        ],
    )


def _working_folder(entries: Iterable[Entry]) -> list[Capability]:
    return [WorkingFolder()] if any(entry.variables.has_given_the_folder for entry in entries) else []


def _construct(entry: Entry, kind: Callable[[Any], T], value: object) -> T:
    """Calls `kind(value)`, and rewords its error so that it cannot show what a variable holds."""
    try:
        return kind(value)
    except UsageError as error:
        raise entry.error(f"cannot be used: {str(error).replace(str(value), entry.shown)}") from None


def _folder_toolsets(top: dict[str, Entry], home: Path) -> list[Toolset]:
    kinds = {"skills": Skills, "knowledge": Knowledge}
    return [_construct(top[key], kind, top[key].path(home)) for key, kind in kinds.items() if key in top]


def _guards(top: dict[str, Entry]) -> list[Capability]:
    if "redact" not in top and "guards" not in top:
        return []
    from stepwell.cli.agent_file import guards

    redact = [guards.redact(top["redact"])] if "redact" in top else []
    return [*redact, *(guards.guards(top["guards"], _model) if "guards" in top else ())]


def _workspace(table: Entry) -> Capability:
    from stepwell.cli.agent_file import workspace

    return workspace.build(table, table.source.path.parent)


def _provider_tools(entry: Entry) -> list[ProviderTool]:
    """They are a list of names, or a table of each name's options."""
    known = get_args(ProviderToolName)
    if isinstance(entry.value, dict):
        return [_provider_tool(table) for table in entry.fields(known).values()]
    for item in entry.items():
        if item.text() not in known:
            raise item.error(f"must be one of {', '.join(known)}, which {item.shown} is not. Correct it.")
    return [ProviderTool(cast("ProviderToolName", item.text())) for item in entry.items()]


def _provider_tool(table: Entry) -> ProviderTool:
    """`untrusted` is our own key. All others are the provider's."""
    fields = table.table()
    is_untrusted = "untrusted" in fields and fields.pop("untrusted").scalar(bool)
    options = _stored_table(replace(table, value={key: field.value for key, field in fields.items()}))
    return ProviderTool(cast("ProviderToolName", table.name), options, untrusted=is_untrusted)


def _stored_table(entry: Entry) -> dict[str, Json]:
    """A table that goes to the provider as it is, and is stored with each thread."""
    table = {key: item.value for key, item in entry.table().items()}
    try:
        check_json("It", table)
    except UsageError:
        raise entry.error("must hold only what JSON can. Write a date in quotes.") from None
    if "${" in as_text(table):
        raise entry.error("is stored with each thread, so it takes no variable. Write the value itself.")
    return table


def _tool_search(entry: Entry) -> bool | list[str]:
    return entry.patterns() if isinstance(entry.value, list) else bool(entry.scalar(bool))


def _setting(entry: Entry, kind: Any) -> Any:
    if get_origin(kind) is dict:
        return _stored_table(entry)
    if get_origin(kind) is tuple:
        return tuple(item.text() for item in ([entry] if isinstance(entry.value, str) else entry.items()))
    return entry.scalar(kind)


def _window(entry: Entry) -> int:
    tokens: int = entry.scalar(int)
    if tokens < MIN_WINDOW_TOKENS:
        raise entry.error(f"must be {MIN_WINDOW_TOKENS} tokens or more. Correct it.")
    return tokens


def _default_name(path: Path) -> str:
    # Stored runs are tied to their agent by name, so files called agent.toml must not all share one.
    is_usual = path.name.lower() == "agent.toml"
    return (is_usual and path.resolve().parent.name) or path.stem.lstrip(".")


def _name(entry: Entry) -> str:
    name = entry.text()
    try:
        check_id("name", name)
    except UsageError:
        raise entry.error(f"must be one line of 1 to {MAX_ID_CHARACTERS} characters. Correct it.") from None
    return name


def _model(entry: Entry) -> str | None:
    if not (spec := entry.text()):
        return None
    if spec.startswith("local:") and is_path(spec.removeprefix("local:")):
        path = Path(spec.removeprefix("local:"))
        spec = spec if str(path).startswith("~") else f"local:{entry.source.path.parent / path}"
    try:
        resolve(spec)
    except UsageError as error:
        raise entry.error(f"cannot be used: {str(error).replace(repr(spec), entry.shown)}") from None
    return spec


def _settings_table(kind: type[SettingsTable], table: Entry | None) -> SettingsTable:
    """Builds `Limits` or `ModelSettings` from a table, one key at a time so that an error names the key."""
    types = {field.name: get_args(field.type)[0] for field in msgspec.structs.fields(kind)}
    values = {}
    for key, entry in (table.fields(types) if table else {}).items():
        values[key] = value = _setting(entry, types[key])
        try:
            kind(**{key: value})
        except UsageError:  # The original message would quote the value, which may come from a variable.
            least = "3 or more" if key == "repeats" else "above 0"
            raise entry.error(f"must be {least}. Raise it, or remove it for the default.") from None
    return kind(**values)


def _verdict(entry: Entry) -> Verdict:
    for verdict in VERDICTS:
        if entry.text().strip().lower() == verdict:
            return verdict
    raise entry.error(f'must be "allow", "ask" or "deny", which {entry.shown} is not. Correct it.')


def _servers(top: dict[str, Entry], folder: Path) -> dict[str, Declared]:
    found: dict[str, Declared] = {}
    for entry in top["mcp_files"].items() if "mcp_files" in top else []:
        for name, declared in clients.read(entry.path(folder), str(entry.value)).items():
            if found.setdefault(name, declared) is not declared:
                raise entry.error(f"has a server {name!r}, as an earlier file does. Rename one.")
    if "servers" not in top:
        return found
    table = top["servers"]
    if not isinstance(table.value, dict) or not all(isinstance(item, dict) for item in table.value.values()):
        raise table.error("must name each server. Start each with [servers.NAME], in single brackets.")
    for name, entry in table.table().items():
        fields = entry.fields(keys.SERVER)
        if name in found:
            _add_keys(found[name], fields)
        else:
            found[name] = Declared(entry, fields, folder)
    return found


def _add_keys(declared: Declared, fields: dict[str, Entry]) -> None:
    """Adds keys from `agent.toml` to a server of a JSON file, which has no place for Stepwell's own keys."""
    for key, field in fields.items():
        if key in keys.TARGET:
            raise field.error(
                f"cannot be set here, since {declared.entry.source.label} declares this server. "
                "Change it there, or give this one another name."
            )
        # Replacing one of these could bring back a tool that the other file leaves out.
        if key in ("include", "exclude") and key in declared.fields and declared.fields[key].value:
            raise field.error(
                f"is also set in {declared.entry.source.label}. Change it there, or add a `deny` rule."
            )
        declared.fields[key] = field


def _build_enabled(found: dict[str, Declared]) -> list[FileServer]:
    return [servers.build(declared) for declared in found.values() if not declared.is_disabled]
