"""An agent that has files, a provider's tool and sources, and whose answers all differ."""

import asyncio
from itertools import count

from stepwell import Agent, File, Image, Message, ProviderTool, tool
from stepwell.models import Citation, ModelReply, ProviderBlock, Text, Usage
from stepwell.testing import call
from tests.server import shop
from tests.support.documents import png

PAGE = "https://museum.example/hours"
SOURCES = (
    Citation(url=PAGE, title="Hours", quote="From nine.", origin="hidden-origin", opaque="hidden-form"),
    Citation(url="javascript:void(0)", title="A script"),
)
FOUND = ProviderBlock("web_search", "Searched for hours.", "hidden-origin", "hidden-form")
NOTES, LARGE_PICTURE = b"Some notes.", png(300)


@tool(effect="read")
async def fetch():
    return [File(NOTES, name="notes.txt"), Image(File(LARGE_PICTURE).data_url)]


async def pay():
    shop.note("pay")
    return "paid"


class Librarian:
    """It numbers its answers, and says all that the user has said. The last word may name a tool to call."""

    name = "scripted"

    def __init__(self):
        self._numbers, self.is_slow, self.calls_tools = count(1), False, True

    def supports_provider_tool(self, tool):
        return True

    async def respond(self, request, on_delta):
        parts = [part for turn in request.messages if turn.role == "user" for part in turn.parts]
        said = [part.text for part in parts if isinstance(part, Text) and not part.notice]
        word = "" if request.messages[-1].results else said[-1]
        if word in ("pay", "refund", "fetch") and self.calls_tools:
            return ModelReply(Message.assistant(call(word)))
        if word.startswith("search"):
            calls = [call("refund")] if word == "search and refund" else []
            cited = Text("At nine.", citations=SOURCES)
            return ModelReply(Message.assistant(FOUND, cited, *calls), Usage(10, 7, reasoning_tokens=3))
        on_delta(number := f"{next(self._numbers)}:")
        while self.is_slow:
            await asyncio.sleep(0.01)
        return ModelReply(Message.assistant(f"{number} {', '.join(said)}"))


def agent():
    return Agent(Librarian(), name="shop", tools=[fetch, pay, shop.refund, ProviderTool("web_search")])
