"""A scripted model that keeps its own bill in a file, where no kill can take a line back."""

import asyncio
import os
import random
from collections import Counter
from pathlib import Path

from stepwell import Message
from stepwell.kernel.format.messages import ToolCall
from stepwell.kernel.format.model import ModelReply, Usage

CALLS_A_RUN = 3
USAGE, DOLLARS = Usage(900, 100), 0.25
"""Every call costs the same. So the budget must hold even though one that is cut off is billed in full."""


class BillingModel:
    """A run's message is the name of its owner."""

    name = "billing"

    def __init__(self, path: Path):
        self._path = path

    def price(self, usage):
        return DOLLARS

    async def respond(self, request, on_delta):
        owner = request.messages[0].text
        self._note(owner, "began")
        await asyncio.sleep(random.uniform(0, 0.15))
        self._note(owner, "ended")
        is_last = sum(message.role == "assistant" for message in request.messages) + 1 >= CALLS_A_RUN
        return ModelReply(Message.assistant("Done." if is_last else ToolCall("", "look", "{}")), USAGE)

    def _note(self, owner: str, event: str) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"{owner} {event}\n".encode())
        os.close(descriptor)


def calls(path: Path, event: str = "began") -> Counter[str]:
    """By owner."""
    lines = path.read_text().splitlines() if path.exists() else []
    return Counter(line.split()[0] for line in lines if line.endswith(f" {event}"))
