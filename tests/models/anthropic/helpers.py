import json

from msgspec.structs import replace

from stepwell.models import Message
from tests.models.helpers import request
from tests.support.sdk_types.anthropic import check

HI = Message.user("Hi")
BREAKPOINT = b',"cache_control":{"type":"ephemeral"}'
SCHEMA = {"type": "object", "properties": {"hour": {"type": "integer"}}, "required": ["hour"]}


def sent(server, index=-1):
    """A request without its cache breakpoints, once it is seen to be valid."""
    check(server.requests[index].json)
    return json.loads(server.requests[index].body.replace(BREAKPOINT, b""))


def content(server, turn=-1):
    return sent(server)["messages"][turn]["content"]


def kinds(blocks):
    return [block["type"] for block in blocks]


async def respond(model, *turns, settings=None, **fields):
    return await model.respond(replace(request(*turns, **(settings or {})), **fields), lambda _: None)
