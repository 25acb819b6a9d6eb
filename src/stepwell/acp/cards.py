"""Tool calls as the editor shows them: a card for each, which is opened, updated and closed."""

from collections.abc import Iterable
from typing import Any

from acp import schema as s

from stepwell.acp import contents, markdown
from stepwell.acp.editor import Content, Editor, content
from stepwell.acp.folders import Folders
from stepwell.api.agent import AgentSpec
from stepwell.api.tool import Tool
from stepwell.kernel.format.values import Json, as_text, cleaned
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.streams.presentation import updates as u

MAX_RESULT_CHARACTERS = 100_000
_SUBJECT_CHARACTERS = 120
_WORKSPACE_TOOLS: dict[str, tuple[s.ToolKind, str, str]] = {
    "read_file": ("read", "Read", "path"),
    "list_files": ("search", "List", "path"),
    "search_files": ("search", "Search for", "text"),
    "write_file": ("edit", "Write", "path"),
    "edit_file": ("edit", "Edit", "path"),
    "delete_file": ("delete", "Delete", "path"),
    "shell": ("execute", "Run", "command"),
}
"""The kind of each, the verb of its title, and the argument that follows the verb."""


class Tools:
    """What the declarations of a team say about each tool's name. A name may stand for several tools."""

    def __init__(self, agents: Iterable[AgentSpec]) -> None:
        self._by_name: dict[str, list[Tool[..., Any]]] = {}
        for agent in agents:
            own = agent.tools.values() if isinstance(agent.tools, dict) else ()
            for tool in (*own, *(tool for each in agent.capabilities for tool in each.tools)):
                self._by_name.setdefault(tool.name, []).append(tool)

    def is_built_in(self, name: str) -> bool:
        tools = self._by_name.get(name, [])
        is_alike = all(x.uses_workspace and (name == "shell" or not x.needs_folder) for x in tools)
        return name in _WORKSPACE_TOOLS and bool(tools) and is_alike

    def kind(self, name: str) -> s.ToolKind:
        """An editor may allow a `read` without asking, so only a tool that is known to be one is."""
        if self.is_built_in(name):
            return _WORKSPACE_TOOLS[name][0]
        specs = [tool.spec for tool in self._by_name.get(name, [])]
        if not specs or any(spec.effect != "read" for spec in specs):
            return "other"
        return "edit" if any(spec.changes_files for spec in specs) else "read"


class Cards:
    """The updates of a child may come again after a wait. Those of a card that has closed are ignored."""

    def __init__(self, runtime: EdgeRuntime, editor: Editor, tools: Tools, folders: Folders) -> None:
        self._runtime, self._editor, self._tools, self.folders = runtime, editor, tools, folders
        self.unfinished: set[str] = set()
        self._closed: set[str] = set()

    def describe(self, tool: str, arguments: dict[str, Json], label: str = "") -> dict[str, Any]:
        """The fields of a call's card. `label` names the child that makes the call."""
        title, locations = markdown.span(tool[:_SUBJECT_CHARACTERS]), []
        if self._tools.is_built_in(tool):
            _, verb, name = _WORKSPACE_TOOLS[tool]
            subject = as_text(arguments.get(name, "."))
            more = "…" * (len(subject) > _SUBJECT_CHARACTERS)
            title = f"{verb} {markdown.span(subject[:_SUBJECT_CHARACTERS])}{more}"
            path, line = arguments.get("path"), arguments.get("first_line")
            if isinstance(path, str) and (place := self.folders.place(path)):
                line = line if type(line) is int and 0 < line < 2**32 else None
                locations = [s.ToolCallLocation(path=place, line=line)]
        return {
            "title": f"{markdown.span(label)}: {title}" if label else title,
            "kind": self._tools.kind(tool),
            "locations": locations,
            "raw_input": cleaned(arguments),
        }

    async def open(self, id: str, **fields: Any) -> None:
        if id not in self.unfinished and id not in self._closed:
            self.unfinished.add(id)
            await self._editor.send(s.ToolCallStart(tool_call_id=id, status="pending", **fields))

    async def update(self, id: str, **fields: Any) -> None:
        if id in self.unfinished:
            await self._editor.send(s.ToolCallProgress(tool_call_id=id, **fields))

    async def close(self, id: str, *, is_success: bool, **fields: Any) -> None:
        if id in self.unfinished:
            await self.update(id, status="completed" if is_success else "failed", **fields)
            self.unfinished.discard(id)
            self._closed.add(id)

    async def show_result(self, thread: str, result: u.CallResult) -> None:
        if result.call_id not in self.unfinished:
            return
        said = as_text(result.output.value) if result.output else result.text
        if len(said) > MAX_RESULT_CHARACTERS:
            said = f"{said[:MAX_RESULT_CHARACTERS]}\n[Cut. It has {len(said):,} characters.]"
        shown: list[Content] = [content(markdown.block(said))]
        for file in result.files:
            block = await contents.attachment(self._runtime, thread, file)
            shown.append(s.ContentToolCallContent(content=block))
        fields: dict[str, Any] = {}
        if result.change:
            shown += await contents.diffs(await self._runtime.files_after(result.change), self.folders)
            if places := [x.path for x in shown if isinstance(x, s.FileEditToolCallContent)]:
                fields["locations"] = [s.ToolCallLocation(path=place) for place in places]
        await self.close(result.call_id, is_success=result.status == "done", content=shown, **fields)
