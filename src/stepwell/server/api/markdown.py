"""Parsing Markdown for the console."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stepwell.server.api.schemas import Given
from stepwell.server.limits import MAX_MARKDOWN_CHARACTERS, MAX_MARKDOWN_TEXTS
from stepwell.server.problems import Problem

router = APIRouter(tags=["console"])
_PARSING = ThreadPoolExecutor(1, "stepwell-markdown")
"""It has one thread of its own, so that many long texts cannot take the threads that tools run on."""


class MarkdownTexts(Given):
    texts: list[str] = Field(max_length=MAX_MARKDOWN_TEXTS)


class MarkdownTrees(BaseModel):
    trees: list[list[Any] | None] = Field(
        description="For each text its nodes, or null if it is too complex. A node is a string of plain "
        "text, or an object with a `tag` and `children`."
    )


@router.post("/markdown")
async def parse_markdown(body: MarkdownTexts) -> MarkdownTrees:
    """CommonMark with tables and strikethrough. HTML stays text, and nothing is fetched or stored."""
    from stepwell.server import markdown

    if sum(map(len, body.texts)) > MAX_MARKDOWN_CHARACTERS:
        raise Problem(413, f"The texts may have {MAX_MARKDOWN_CHARACTERS:,} characters in all. Send fewer.")
    trees = await asyncio.get_running_loop().run_in_executor(_PARSING, markdown.trees, body.texts)
    return MarkdownTrees(trees=trees)
