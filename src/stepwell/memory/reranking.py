"""Puts what a search found in the order of a reranker's scores. Also a ready-made reranker."""

import asyncio
import contextvars
import inspect
import logging
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from stepwell.api.memory import Reranker
from stepwell.credentials import hide
from stepwell.errors import UsageError, missing_extra
from stepwell.kernel.format.values import clean

log = logging.getLogger("stepwell")
Row = TypeVar("Row")
RERANKED_ROWS = 30
TIMEOUT_SECONDS = 10


class CrossEncoder:
    """A reranker that runs a small model on the CPU. It needs the `embeddings` extra.

    The model is loaded at once, and downloaded first if need be, so that no search waits for it.

    If this or any other reranker raises or is too slow, the search keeps its own order and logs a
    warning.

    Args:
        model: A Hugging Face repository or a folder, with a `tokenizer.json` and an ONNX model.
    """

    def __init__(self, model: str | Path = "Xenova/ms-marco-MiniLM-L-6-v2") -> None:
        try:
            from stepwell.memory.onnx_model import OnnxModel
        except ImportError as error:
            raise missing_extra("embeddings", error) from error
        try:
            self._model = OnnxModel(
                model if isinstance(model, str) else str(Path(model).expanduser().absolute())
            )
            self("a query", ["a text"])
        # The errors of the libraries have no other base class in common.
        except Exception as error:
            raise UsageError(
                f"The cross-encoder {str(model)!r} cannot be loaded ({error!s:.300}). Check the network, or "
                "name a Hugging Face repository or a folder that has tokenizer.json and onnx/model.onnx."
            ) from error

    def __call__(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return a score for each text. A higher one is a better match."""
        return [self._score(clean(query), clean(text)) for text in texts]

    def _score(self, query: str, text: str) -> float:
        output = self._model.run(self._model.tokenizer.encode((query, text)))
        if output.size != 1:
            raise ValueError(f"it gives {output.size} numbers for a text, and a cross-encoder gives one")
        return float(output.item())


async def rerank(
    reranker: Reranker | None, query: str, rows: list[Row], text_of: Callable[[Row], str]
) -> list[Row]:
    """Sort the first rows by their scores. If the reranker fails or is slow, they stay as they are."""
    if reranker is None or len(rows) < 2:
        return rows
    texts, limit = [text_of(row) for row in rows[:RERANKED_ROWS]], asyncio.timeout(TIMEOUT_SECONDS)
    count = len(texts)
    try:
        async with limit:
            scores = [float(score) for score in await _call(reranker, query, texts)]
        if len(scores) != count or any(map(math.isnan, scores)):
            raise ValueError(f"it must return one number for each of the {count} texts")
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A reranker may also raise a cancel of its own, when something that it awaited is cancelled.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        cause = f"it took more than {TIMEOUT_SECONDS} seconds" if limit.expired() else hide(repr(error))
        log.warning("The reranker failed, so a search keeps its own order: %.500s", cause)
        return rows
    return [rows[index] for index in sorted(range(count), key=lambda index: -scores[index])] + rows[count:]


async def _call(reranker: Reranker, query: str, texts: list[str]) -> Any:
    """It gets a thread of its own. In a pool, one that hangs would hold up others, and the process's exit."""
    returned: Future[Any] = Future()

    def work() -> None:
        if returned.set_running_or_notify_cancel():
            try:
                scores = reranker(query, texts)
                # A generator does its work only as it is read, and that must not be on the event loop.
                returned.set_result(scores if inspect.isawaitable(scores) else list(scores))
            except BaseException as error:
                returned.set_exception(error)

    run = contextvars.copy_context().run
    threading.Thread(target=run, args=(work,), name="stepwell-rerank", daemon=True).start()
    result = await asyncio.wrap_future(returned)
    return await result if inspect.isawaitable(result) else result
