"""Fetches the list of a server's tools, in such a way that one bad tool does not cost the others."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from stepwell.kernel.format.values import Json, is_too_deep
from stepwell.toolsets.mcp.json_text import parse_if_json
from stepwell.toolsets.mcp.logs import log
from stepwell.toolsets.mcp.schemas import dialects
from stepwell.toolsets.mcp.schemas.schema import MAX_SCHEMA_DEPTH, Schema
from stepwell.toolsets.mcp.target import Target

MAX_PAGES = 100
MAX_TOOLS = 1000
MAX_AGE_SECONDS = 30
"""How long a list is kept if the server sends notices of change, since a notice can be lost.

A server that sends none is asked again for each run.
"""


@dataclass
class Offer:
    tool: types.Tool
    schema: Schema


class Listing:
    def __init__(self, target: Target) -> None:
        self.offers: dict[str, Offer] = {}
        self.problems: dict[str, str] = {}
        """The reason why each unusable tool was set aside, by the tool's name."""
        self.gets_notices = False
        self._target = target
        self._asked_at = -math.inf
        self._is_stale = True
        self._lock = asyncio.Lock()
        self._listed_names: list[str] = []
        self._warned: set[str] = set()

    def changed(self) -> None:
        self._is_stale = True

    async def refresh(self, session: ClientSession, *, for_a_run: bool) -> None:
        """Fetches the list again if it may be out of date.

        Runs that wait here together share one answer. A tool call fetches it only after a notice of change.
        """
        oldest = time.monotonic() - (MAX_AGE_SECONDS if self.gets_notices else 0)
        async with self._lock:
            if self._is_stale or (for_a_run and self._asked_at <= oldest):
                self._is_stale, self._asked_at, self._listed_names = False, time.monotonic(), []
                try:
                    tools = await self._fetch(session)
                    self.offers, self.problems = await asyncio.to_thread(
                        self._check_tools, tools, self._listed_names
                    )
                except BaseException:
                    self._is_stale = True
                    raise

    def warn_once(self, problem: str) -> None:
        if problem not in self._warned and len(self._warned) < MAX_TOOLS:
            self._warned.add(problem)
            log.warning("%s %s", self._target.label, problem)

    async def _fetch(self, session: ClientSession) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursors: list[str] = []
        while len(cursors) < MAX_PAGES and len(self._listed_names) < MAX_TOOLS:
            page = await self._page(session, cursors[-1] if cursors else None, tools)
            tools += page.tools
            if page.next_cursor is None or page.next_cursor in cursors:
                if len(self._listed_names) <= MAX_TOOLS:
                    return tools
                break
            cursors.append(page.next_cursor)
        self.warn_once(f"lists more than {MAX_TOOLS:,} tools or {MAX_PAGES} pages. The rest are left out.")
        del self._listed_names[MAX_TOOLS:]
        return tools[:MAX_TOOLS]

    async def _page(
        self, session: ClientSession, cursor: str | None, earlier: list[types.Tool]
    ) -> types.ListToolsResult:
        """Fetches one page.

        An empty cursor is a cursor like any other, but some servers send one on their last page. They then
        refuse it or start again, and either ends the list.
        """
        params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
        if cursor != "":
            return await session.list_tools(params=params)
        count = len(self._listed_names)
        try:
            page = await session.list_tools(params=params)
            if not page.tools or page.tools != earlier[: len(page.tools)]:
                return page
        except (ConnectionClosedError, SessionNotFoundError):
            raise
        except MCPError:
            pass
        del self._listed_names[count:]
        return types.ListToolsResult(tools=[])

    def drop_malformed(self, page: dict[str, Json], version: str) -> dict[str, Json]:
        """Removes malformed tools from a page before the SDK sees it, since one would make it refuse the
        page.
        """
        if not isinstance(listed := page.get("tools"), list):
            return page
        kept = []
        for tool in listed[: MAX_TOOLS + 1]:
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                self._listed_names.append(tool["name"])
                used = _used_fields(tool)
                if _is_valid({**page, "tools": [used]}, version):
                    kept.append(used)
        return {**page, "tools": kept}

    def _check_tools(
        self, tools: list[types.Tool], listed_names: list[str]
    ) -> tuple[dict[str, Offer], dict[str, str]]:
        """Returns the tools that can be used, and the reason why each of the others cannot."""
        offers: dict[str, Offer] = {}
        problems = dict.fromkeys(
            listed_names, "it is not a valid MCP tool, whose input schema describes an object"
        )
        # A list that changes between two pages can repeat a tool word for word. Only tools that differ count
        # as a clash of names.
        versions = Counter(name for name, _ in {(tool.name, tool.model_dump_json()) for tool in tools})
        for tool in tools:
            known = self.offers.get(tool.name)
            try:
                if versions[tool.name] > 1:
                    raise ValueError("two tools have this name")
                if tool.execution and tool.execution.task_support == "required":
                    raise ValueError("it can be called only as an MCP task")
                is_same = known is not None and known.tool.model_dump_json() == tool.model_dump_json()
                offers[tool.name] = (
                    known if known and is_same else Offer(tool, Schema(tool.input_schema, self._target.mask))
                )
                problems.pop(tool.name, None)
            except ValueError as error:
                problems[tool.name] = str(error)
        return offers, problems


def _used_fields(tool: dict[str, Json]) -> dict[str, Json]:
    """Returns the fields that Stepwell uses, in the form that the SDK demands.

    A malformed description or hint is dropped, so that the tool is not lost over it.
    """
    kinds = {"name": str, "title": str, "description": str, "execution": dict}
    used = {key: tool[key] for key, kind in kinds.items() if isinstance(tool.get(key), kind)}
    if isinstance(hints := tool.get("annotations"), dict):
        used["annotations"] = {
            key: parse_if_json(hints.get(key)) is True for key in ("readOnlyHint", "idempotentHint")
        }
    schema = parse_if_json(tool.get("inputSchema")) or {}
    is_readable = isinstance(schema, dict) and not is_too_deep(schema, MAX_SCHEMA_DEPTH)
    return {**used, "inputSchema": dialects.upgrade(schema) if is_readable else schema}


def _is_valid(page: dict[str, Any], version: str) -> bool:
    try:
        validate_server_result("tools/list", version, page)
    except ValidationError as error:
        # A fault in the page itself is the SDK's to report.
        return not any(problem["loc"][:1] == ("tools",) for problem in error.errors())
    return True
