"""How an agent asks for long-term memory, and the tools that its model then has."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import Field

from stepwell.api.context import Context
from stepwell.api.functions.introspection import takes
from stepwell.api.tool import Tool
from stepwell.errors import UsageError, require_extra
from stepwell.kernel.format.memory import MAX_RECALLED
from stepwell.kernel.format.validation import check_id

Reranker = Callable[[str, list[str]], Iterable[float] | Awaitable[Iterable[float]]]
"""Takes a query and texts, and returns a score for each text. A higher one is a better match."""


def require_embeddings() -> None:
    require_extra("embeddings", "huggingface_hub", "numpy", "onnxruntime", "tokenizers")


def check_reranker(reranker: object) -> None:
    if reranker is not None and (
        isinstance(reranker, type) or not callable(reranker) or not takes(reranker, 2)
    ):
        raise UsageError(
            f"reranker={reranker!r:.80} cannot be used. Give `CrossEncoder()`, or a function that takes a "
            "query and a list of texts, and returns their scores."
        )


@dataclass(frozen=True)
class LongTermMemory:
    """Gives an agent memories that outlive a thread, and the tools `remember`, `recall` and `forget`.

    A model's write is stored with its call's result, so a crash neither loses nor repeats it. A compaction
    copies the user's and the model's old messages to the scope, but not tool calls, results, or what a fork
    inherited. Pinned records follow the instructions, so changing one loses the prompt cache.

    Args:
        scope: Whose memories these are: text, or a function of the context, such as
            `lambda ctx: ctx.owner`. No query crosses it, and None fails the run.
        recall: How many relevant records to show the model when a run starts.
    """

    scope: str | Callable[[Context[Any]], str | Awaitable[str | None] | None]
    _: KW_ONLY
    recall: int = 5

    def __post_init__(self) -> None:
        if not callable(self.scope):
            check_id("A memory's scope", self.scope)
        elif not takes(self.scope, 1):
            raise UsageError("As a function, a memory's `scope` must take the context: `lambda ctx: ...`.")
        if type(self.recall) is not int or not 0 <= self.recall <= MAX_RECALLED:
            raise UsageError(f"recall={self.recall!r} is out of range. Give 0 to {MAX_RECALLED}.")


# These three give the tools their schemas and validation. The kernel itself answers their calls.


def remember(
    name: str, content: str, kind: str = "note", days: Annotated[float, Field(gt=0, le=36_500)] | None = None
) -> None:
    """Store a fact for later conversations. Using a name again replaces what it held.

    Args:
        name: A short key, such as "favourite drink".
        content: The fact, in words that make sense on their own.
        kind: Such as "preference" or "fact".
        days: Forget it after this many days.
    """


def recall(query: str, limit: int = 5) -> None:
    """Search what is remembered from other conversations."""


def forget(name: str) -> None:
    """Remove the memory with this name."""


@cache
def memory_tools() -> list[Tool[..., Any]]:
    tools: list[Tool[..., Any]] = [Tool(remember), Tool(recall, effect="read"), Tool(forget)]
    for each in tools:
        each.spec = replace(each.spec, role="memory")
    return tools
