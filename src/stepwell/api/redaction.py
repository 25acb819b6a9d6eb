"""The redactions that apply to a run, as one function."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from stepwell.credentials import HIDDEN
from stepwell.errors import UsageError

T = TypeVar("T")


@dataclass(frozen=True)
class Redactor:
    steps: tuple[Callable[[str], str], ...]
    is_slow: bool = False
    """It has a detector, which cannot run on the event loop."""
    needs_whole_reply: bool = False
    """It cannot follow a stream, so nothing of a reply is shown until all of it is there."""

    def __call__(self, text: str) -> str:
        """Raises UsageError if a detector fails. Its own error is dropped, since that may quote the text."""
        try:
            for step in self.steps:
                text = step(text)
            return text
        except Exception as error:
            kind = type(error).__name__
        raise UsageError(
            f"A detector of `Redact` raised {kind}, so the text was not used. Mend the detector."
        )

    def or_hidden(self, text: str) -> str:
        """For where nobody could be told of a failure."""
        try:
            return self(text)
        except UsageError:
            return HIDDEN

    async def run(self, work: Callable[[], T], *, is_large: bool = False) -> T:
        return await asyncio.to_thread(work) if self.is_slow or is_large else work()


def redactor_of(agents: Iterable[Any]) -> Redactor | None:
    found = dict.fromkeys(x.capability._redact for agent in agents for x in agent.capabilities)
    given = [each for each in found if each is not None]
    if not given:
        return None
    steps = tuple(step for each in given for step in each.steps)
    return Redactor(steps, any(x.is_slow for x in given), any(x.needs_whole_reply for x in given))
