"""Skills in the Agent Skills format: named up front, and read only when the model asks."""

import asyncio
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from stepwell.api.capability import Toolset
from stepwell.api.tool import Tool
from stepwell.errors import ToolError, UsageError
from stepwell.toolsets import folders
from stepwell.toolsets.skills.catalog import Catalog, Installed, is_skill_file
from stepwell.toolsets.skills.skill_file import MAX_NAME_CHARACTERS, as_name
from stepwell.toolsets.text import NotText, decode

MAX_FILE_BYTES = 1_000_000
MAX_LISTED_FILES = 200
_INTRODUCTION = (
    "Load a skill: the instructions for one kind of task. When a task fits one of these, load it first "
    "and follow it."
)
Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS, description="The skill's name.")]
FilePath = Annotated[str, Field(max_length=1000, description="From the skill's folder: `references/api.md`.")]


class Skills(Toolset):
    """The tools `load_skill` and `read_skill_file`. It goes in an agent's `tools`, and runs nothing.

    Of a skill's front matter it reads `description`, which is required, `compatibility`, and `name`, which
    defaults to the folder's. Changing a name or a description changes the tool schemas, and so costs the
    provider's prompt cache. An agent can have one `Skills`.

    Args:
        folder: Holds a folder for each skill, with a `SKILL.md` in it. Or it is the folder of one skill.
            Skills may be sorted into subfolders, up to four levels deep, and may be links.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._catalog = Catalog(folders.given_folder(folder, "skills"))
        self._latest: tuple[dict[str, Installed], list[Tool[..., Any]]] = {}, []

    async def tools(self) -> Sequence[Tool[..., Any]]:
        return await asyncio.to_thread(self._current_tools)

    def _current_tools(self) -> list[Tool[..., Any]]:
        skills, (known, tools) = self._catalog.scan(), self._latest
        if skills != known:
            tools = _tools_for(skills) if skills else []
            self._latest = skills, tools
        return tools


def _tools_for(skills: dict[str, Installed]) -> list[Tool[..., Any]]:
    """Both are sync, so the runtime calls them off the event loop."""

    def find(name: str) -> Installed:
        if found := skills.get(as_name(name)):
            return found
        raise ToolError(f"There is no skill {name!r}. There are: {', '.join(skills)}.")

    def load_skill(name: Name) -> str:
        return _instructions(find(name))

    def read_skill_file(name: Name, path: FilePath) -> str:
        """Read one of the text files that load_skill lists for a skill."""
        return _file_text(find(name).roots, path)

    listed = [f"- {name}: {installed.skill.description}" for name, installed in skills.items()]
    return [
        Tool(load_skill, description="\n".join([_INTRODUCTION, *listed]), effect="read"),
        Tool(read_skill_file, effect="read"),
    ]


def _instructions(installed: Installed) -> str:
    skill, roots = installed
    needs = f" It needs: {skill.compatibility}" if skill.compatibility else ""
    parts = [f"[The skill {skill.name}.{needs}]", skill.body or skill.description]
    files = (file for root in roots for file in islice(folders.walk(root, []), MAX_LISTED_FILES + 2))
    if names := list(dict.fromkeys(file.name for file in files if not is_skill_file(file.name))):
        lines = [f"- {name}" for name in sorted(names[:MAX_LISTED_FILES])]
        if len(names) > MAX_LISTED_FILES:
            lines.append(f"[Only {MAX_LISTED_FILES} are listed. The others can be read too.]")
        parts.append("\n".join(["[Its files, which read_skill_file reads and does not run:]", *lines]))
    return "\n\n".join(parts)


def _file_text(roots: tuple[Path, ...], path: str) -> str:
    # The same on every system: `\` separates, and `:` may be a drive or a file's hidden stream.
    written = path.replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".")]
    if written.startswith("/") or ":" in path or "\0" in path or any(map(folders.is_hidden, parts)):
        raise ToolError(
            f"{path!r} is hidden, or is not a path inside the skill's folder. Give one that load_skill lists."
        )
    root = next((root for root in roots if _holds(root, parts)), roots[0])
    try:
        data = folders.read(root, root.joinpath(*parts), repr(path), MAX_FILE_BYTES)
        return decode(data, repr(path)) or "[The file is empty.]"
    except NotText:
        raise ToolError(f"{path!r} is a binary file of {len(data):,} bytes. Only text can be read.") from None
    except UsageError as error:
        raise ToolError(str(error)) from None


def _holds(root: Path, parts: list[str]) -> bool:
    real = folders.inside(root, root.joinpath(*parts))
    return real is not None and os.path.lexists(real)
