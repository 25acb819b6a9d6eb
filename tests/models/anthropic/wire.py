"""Messages API replies for the scripted loopback server."""

import json

from tests.support import model_server

SIGNED = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
REDACTED = {"type": "redacted_thinking", "data": "b3BhcXVl"}


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def start(**usage):
    return event("message_start", message={"content": [], "usage": usage or {"input_tokens": 10}})


def block(index, fields, *deltas):
    return b"".join(
        [
            event("content_block_start", index=index, content_block=fields),
            *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
            event("content_block_stop", index=index),
        ]
    )


def text(index, *pieces):
    deltas = ({"type": "text_delta", "text": piece} for piece in pieces)
    return block(index, {"type": "text", "text": ""}, *deltas)


def call(index, name, *pieces, kind="tool_use"):
    deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
    return block(index, {"type": kind, "id": "toolu_1", "name": name, "input": {}}, *deltas)


def thinking(index):
    return block(
        index,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "H"},
        {"type": "thinking_delta", "thinking": "m."},
        {"type": "signature_delta", "signature": SIGNED["signature"]},
    )


def end(reason="end_turn", **usage):
    delta = event("message_delta", delta={"stop_reason": reason}, usage=usage or {"output_tokens": 5})
    return delta + event("message_stop")


def reply(*blocks, reason="end_turn"):
    return model_server.stream(start(), *blocks, end(reason))


def whole(*content, reason="end_turn"):
    usage = {"input_tokens": 10, "output_tokens": 5}
    return model_server.error(200, {"content": content, "stop_reason": reason, "usage": usage})


def error(status, message, kind="invalid_request_error", headers=None, **details):
    body = {"type": "error", "error": {"type": kind, "message": message, "details": details}}
    return model_server.error(status, body, headers)


def streamed(*content, reason="end_turn", **ending):
    """These whole blocks as a stream, in which a call's input and a text's citations come as deltas."""
    steps = []
    for index, fields in enumerate(content):
        if fields["type"] == "text":
            cited = ({"type": "citations_delta", "citation": each} for each in fields.get("citations", ()))
            words = {"type": "text_delta", "text": fields["text"]}
            steps.append(block(index, {"type": "text", "text": "", "citations": None}, *cited, words))
        elif "input" in fields:
            given = {"type": "input_json_delta", "partial_json": json.dumps(fields["input"])}
            steps.append(block(index, {**fields, "input": {}}, given))
        else:
            steps.append(block(index, fields))
    last = event("message_delta", delta={"stop_reason": reason, **ending}, usage={"output_tokens": 5})
    return model_server.stream(start(), *steps, last, event("message_stop"))


def said(words, *citations):
    return {"type": "text", "text": words, **({"citations": list(citations)} if citations else {})}


def use(name, **given):
    return {"type": "tool_use", "id": "toolu_1", "name": name, "input": given}


def server_call(name, call_id="srvtoolu_1", **given):
    return {"type": "server_tool_use", "id": call_id, "name": name, "input": given}


def server_result(name, content, call_id="srvtoolu_1"):
    return {"type": f"{name}_tool_result", "tool_use_id": call_id, "content": content}


def document_citation(title, index=0):
    place = {"document_index": index, "document_title": title, "start_char_index": 0, "end_char_index": 5}
    return {"type": "char_location", "cited_text": "Nine.", **place}


PAGE = {"url": "https://museum.example/hours", "title": "Hours"}
SEARCH = server_call("web_search", query="museum hours")
FOUND = server_result("web_search", [{"type": "web_search_result", "encrypted_content": "c2VjcmV0", **PAGE}])
WEB_CITATION = {
    "type": "web_search_result_location",
    "cited_text": "Nine.",
    "encrypted_index": "aQ==",
    **PAGE,
}
