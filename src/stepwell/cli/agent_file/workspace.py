"""Builds the `[workspace]` table. It is imported only for a file that has one."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from stepwell.cli.agent_file import keys
from stepwell.cli.agent_file.entry import Entry
from stepwell.cli.agent_file.variables import Variables
from stepwell.errors import UsageError
from stepwell.workspace import Bounds, Container, Sandbox, Workspace
from stepwell.workspace.sandboxes import mounts


def build(table: Entry, home: Path) -> Workspace:
    given = table.fields(keys.WORKSPACE)
    options: dict[str, Any] = {}
    for key, entry in given.items():
        match key:
            case "source":
                options[key] = _source(entry, home)
            case "network" | "untrusted":
                options[key] = entry.scalar(bool)
            case "image":
                options["sandbox"] = _container(entry)
            case "include" | "rebuilt":
                options[key] = [item.text() for item in entry.items()]
            case "mounts":
                options[key] = [_mount(item, home) for item in entry.items()]
            case "setup":
                options[key] = entry.text()
            case "env":
                options[key] = _variables(entry)
            case "bounds":
                options[key] = _bounds(entry)
    try:
        return Workspace(**options)
    except UsageError as error:
        raise table.error(f"cannot be used: {error}") from None


def _path(entry: Entry, home: Path) -> Path:
    if not entry.text().strip():  # An unset variable must not come to mean the file's own folder.
        raise entry.error('is empty. Give a path, or "." for the folder of this file.')
    return entry.path(home)


def _source(entry: Entry, home: Path) -> Path:
    """A worker on another machine may lack the source, so this is no error until a thread starts."""
    # The source is read only once, so it does not tie a thread to the working folder.
    path = _path(replace(entry, variables=Variables()), home)
    if str(entry.value).startswith(("${PWD}", "${env:PWD}")) and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())  # In an editor, it then starts from the session's folder.
    if not path.is_dir():
        entry.warn(f"is not a folder here, so no thread can start. Check {entry.shown}.")
    return path


def _mount(entry: Entry, home: Path) -> Path:
    path = _path(entry, home)
    try:
        return mounts.checked(path)
    except UsageError:  # Its message would show what a variable holds.
        raise entry.error(
            f"is missing, or is a place that a sandbox has its own of. Check {entry.shown}."
        ) from None


def _container(entry: Entry) -> Sandbox | None:
    if not (image := entry.text()):
        return None
    try:
        return Container(image)
    except UsageError as error:
        raise entry.error(f"cannot be used: {str(error).replace(image, entry.shown)}") from None


def _variables(table: Entry) -> dict[str, str]:
    for name, entry in (variables := table.table()).items():
        if name in keys.WORKSPACE and entry.source.is_under_header("env", name):
            raise entry.error("would become a variable here. Move it up, to just below [workspace].")
    return {name: entry.argument() for name, entry in variables.items()}


def _bounds(table: Entry) -> Bounds:
    values = {}
    for key, entry in table.fields([field.name for field in fields(Bounds)]).items():
        values[key] = entry.scalar(float if key == "seconds" else int)
        if values[key] <= 0:
            raise entry.error("must be above 0. Raise it, or remove it for the default.")
    return Bounds(**values)
