"""A search tool that cites its sources, over a folder of documents or the user's own retriever."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from stepwell.api.capability import Toolset
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.api.tool import Tool
from stepwell.errors import UsageError
from stepwell.toolsets.folders import given_folder
from stepwell.toolsets.knowledge.passages import Quote, render, render_retrieved

if TYPE_CHECKING:
    from stepwell.toolsets.knowledge.index import FolderIndex

MAX_HITS = 5
_DESCRIPTION = "Search the reference documents. Returns the best passages, each with a source to cite."
Query = Annotated[str, Field(min_length=1, max_length=1000, description="A question, or its key words.")]


class Knowledge(Toolset):
    """A search tool. It goes in an agent's `tools`.

    Args:
        source: A folder of text or Markdown documents, or a retriever: a sync or async function of
            `(query)` or `(ctx, query)` that returns passages like `{"text": ..., "source": ...}`.
            A passage may also be a `(text, source)` pair, or an object. Its text is the first of `text`,
            `content` and `page_content`. Its source is the first of `source`, `url`, `path`, `title` and
            `id`, on the passage or in its `metadata`.
        name: The tool's name. Each `Knowledge` of one agent needs its own.
        description: Tells the model what it can find here.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Callable[..., Any],
        *,
        name: str = "knowledge",
        description: str = _DESCRIPTION,
    ) -> None:
        self._index: FolderIndex | None = None
        if callable(source):
            search = _search_with(source)
        else:
            from stepwell.toolsets.knowledge import index as knowledge_index

            self._index = knowledge_index.FolderIndex(given_folder(source, "documents"))
            search = _search_in(self._index)
        self._tool = Tool(search, name=name, description=description, effect="read")

    async def tools(self) -> Sequence[Tool[..., Any]]:
        if self._index:
            await asyncio.to_thread(self._index.list_files)
        return [self._tool]


def _search_in(index: "FolderIndex") -> Callable[..., Any]:
    def search(query: Query) -> str:  # It is sync, so the runtime gives it a thread.
        passages, set_aside = index.search(query, MAX_HITS)
        note = f"Documents that could not be read, and were not searched: {set_aside}." if set_aside else ""
        return render([Quote(passage.text, passage.source) for passage in passages], note)

    return search


def _search_with(retriever: Callable[..., Any]) -> Callable[..., Any]:
    wants_context = _wants_context(retriever)
    if not takes(retriever, 2 if wants_context else 1) or inspect.isasyncgenfunction(retriever):
        raise UsageError(
            "A retriever takes `(query)` or `(ctx, query)`, and returns a list of passages. "
            "Wrap this one in a function that does."
        )

    async def finish(found: Awaitable[object]) -> str:
        return render_retrieved(await found)

    def search(ctx: Context[Any], query: Query) -> Any:
        found = retriever(ctx, query) if wants_context else retriever(query)
        # A lambda around an async client looks sync. The runtime awaits what a sync tool hands back.
        return finish(found) if inspect.isawaitable(found) else render_retrieved(found)

    async def search_on_the_loop(ctx: Context[Any], query: Query) -> Any:
        result = search(ctx, query)
        return await result if inspect.isawaitable(result) else result

    return search_on_the_loop if is_async_callable(retriever) else search


def _wants_context(retriever: Callable[..., Any]) -> bool:
    """This goes by the first parameter's name or type.

    By count, `(query, limit)` would be mistaken for it.
    """
    with suppress(TypeError, ValueError, StopIteration):
        first = next(iter(inspect.signature(retriever).parameters.values()))
        return first.name in ("ctx", "context") or "Context" in str(first.annotation)
    return False
