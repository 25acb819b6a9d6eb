"""Gemini's replies for the scripted loopback server."""

import base64

from tests.support import model_server

COUNTS = {"promptTokenCount": 10, "candidatesTokenCount": 5}
SOURCE = {"uri": "https://museum.example/hours", "title": "Opening hours"}


def signature(words="signed"):
    return base64.b64encode(words.encode()).decode()


def signed(part, words="signed"):
    return {**part, "thoughtSignature": signature(words)}


def text(words):
    return {"text": words}


def thought(words):
    return {"text": words, "thought": True}


def call(name, arguments=None, **fields):
    return {"functionCall": {"name": name, "args": arguments or {}, **fields}}


def search(query):
    """The two parts in which Gemini 3 reports a search."""
    fields = {"toolType": "GOOGLE_SEARCH_WEB", "id": "s1"}
    return [
        signed({"toolCall": {**fields, "args": {"queries": [query]}}}, "asked"),
        signed({"toolResponse": {**fields, "response": {"search_suggestions": "<a></a>"}}}, "found"),
    ]


def grounded(words, query="hours", source=SOURCE):
    """A candidate's fields, which say that a page supports these words of the answer."""
    support = {"segment": {"text": words}, "groundingChunkIndices": [0]}
    metadata = {
        "webSearchQueries": [query],
        "groundingChunks": [{"web": source}],
        "groundingSupports": [support],
    }
    return {"groundingMetadata": metadata}


def chunk(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **fields}]}


def end(*parts, reason="STOP", counts=COUNTS, **fields):
    return {**chunk(*parts, finishReason=reason, **fields), "usageMetadata": counts}


def reply(*parts, **ending):
    """A stream with a chunk for each part."""
    return model_server.stream(*map(chunk, parts), end(**ending))


def whole(*parts, **ending):
    return model_server.whole(end(*parts, **ending))


def error(status, message, *details):
    return model_server.error(status, {"error": {"code": status, "message": message, "details": details}})
