"""The tool by which a model finds those of its agent's tools that it is not shown."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import Field

from stepwell.api.context import Context
from stepwell.api.tool import Tool
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.values import as_text
from stepwell.stores.terms import STOP_WORDS, terms

NAME = "search_tools"
MAX_FOUND = 5
_MAX_LISTED_CHARACTERS = 6000
_NAME_WEIGHT, _DESCRIPTION_WEIGHT = 6, 2
_WORD_BREAK = re.compile(r"[_-]|(?<=[a-z])(?=[A-Z])")
Query = Annotated[
    str, Field(min_length=1, max_length=1000, description="What you want to do, or tools' names.")
]


def _terms(text: str) -> list[str]:
    return [term for term in terms(_WORD_BREAK.sub(" ", text)) if term not in STOP_WORDS]


class _Catalog:
    def __init__(self, schemas: Sequence[ToolSchema]) -> None:
        self._schemas = schemas

    @cached_property
    def _counts(self) -> list[Counter[str]]:
        return [
            Counter(_terms(x.name) * _NAME_WEIGHT + _terms(x.description) * _DESCRIPTION_WEIGHT)
            + Counter(set(_terms(as_text(x.parameters))))
            for x in self._schemas
        ]

    def find(self, query: str) -> list[ToolSchema]:
        """Tools that the query names come alone. Otherwise the best matches do, by how rare each word is."""
        words = set(re.findall(r"[\w-]+", query))
        named = [x for x in self._schemas if x.name in words]
        if len(named) == len(words):
            return named[: 2 * MAX_FOUND]
        scores = [float(len(words)) * (x in named) for x in self._schemas]
        for term in set(_terms(query)):
            having = {n: counts[term] for n, counts in enumerate(self._counts) if term in counts}
            for number, count in having.items():
                scores[number] += math.log(1 + len(scores) / len(having)) * count / (count + _NAME_WEIGHT / 2)
        best = sorted(range(len(scores)), key=lambda number: -scores[number])[:MAX_FOUND]
        return [self._schemas[number] for number in best if scores[number] > 0]


def search_tool(schemas: Sequence[ToolSchema]) -> Tool[..., Any]:
    catalog = _Catalog(sorted(schemas, key=lambda schema: schema.name))

    async def search_tools(ctx: Context[Any], query: Query) -> str:
        if not (found := catalog.find(query)):
            return "No tool matches. Try other words."
        ctx._found_tools += [schema.name for schema in found]
        lines = [f"- {x.name}: {' '.join(x.description.split()):.200}".removesuffix(": ") for x in found]
        return "\n".join(["You can call these now:", *lines])

    names = ", ".join(sorted(schema.name for schema in schemas))
    if len(names) > _MAX_LISTED_CHARACTERS:
        names = names[:_MAX_LISTED_CHARACTERS].rpartition(", ")[0] + ", and more"
    description = f"Find and load more tools. There are {len(schemas)} that you are not shown: {names}."
    made = Tool(search_tools, description=description, effect="read")
    made.spec = replace(made.spec, offered="with_searchable")
    return made
