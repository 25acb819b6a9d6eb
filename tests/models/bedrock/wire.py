"""Converse replies for the scripted loopback server.

`reply(thinking(0), text(1, "Hi."))` is a stream, and `whole({"text": "Hi."})` is a reply that is not.
"""

import json
import struct
from zlib import crc32

from tests.support import model_server

SIGNED = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}}
CITATION = {
    "title": "lease",
    "sourceContent": [{"text": "The rent is 900."}],
    "location": {"documentPage": {"documentIndex": 0, "start": 1, "end": 2}},
}
USAGE = {"inputTokens": 10, "outputTokens": 5}


def frame(headers, payload):
    """Each header is its name, the type 7 for a string, and its value."""
    packed = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(packed) + len(payload), len(packed))
    message = lengths + struct.pack(">I", crc32(lengths)) + packed + payload
    return message + struct.pack(">I", crc32(message))


def event(kind, **fields):
    return frame({":message-type": "event", ":event-type": kind}, json.dumps(fields).encode())


def exception(kind, message):
    payload = json.dumps({"message": message}).encode()
    return frame({":message-type": "exception", ":exception-type": kind}, payload)


def block(index, *deltas, start=None):
    opening = event("contentBlockStart", contentBlockIndex=index, start=start) if start else b""
    pieces = (event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas)
    return opening + b"".join(pieces) + event("contentBlockStop", contentBlockIndex=index)


def text(index, *pieces, citations=()):
    return block(index, *({"citation": each} for each in citations), *({"text": piece} for piece in pieces))


def call(index, name, *pieces, **fields):
    start = {"toolUse": {"toolUseId": f"tooluse_{index}", "name": name, **fields}}
    return block(index, *({"toolUse": {"input": piece}} for piece in pieces), start=start)


def thinking(index):
    """Adds up to `SIGNED`."""
    deltas = ({"text": "H"}, {"text": "m."}, {"signature": "c2ln"})
    return block(index, *({"reasoningContent": delta} for delta in deltas))


def end(reason="end_turn", **usage):
    return event("messageStop", stopReason=reason) + event("metadata", usage=usage or USAGE)


def stream(*steps):
    return model_server.Reply(steps, headers={"Content-Type": "application/vnd.amazon.eventstream"})


def reply(*blocks, reason="end_turn", **usage):
    return stream(event("messageStart", role="assistant"), *blocks, end(reason, **usage))


def whole(*content, reason="end_turn"):
    message = {"role": "assistant", "content": content}
    return model_server.whole({"output": {"message": message}, "stopReason": reason, "usage": USAGE})


def error(status, message, kind="ValidationException"):
    return model_server.error(status, {"message": message}, {"x-amzn-ErrorType": kind})
