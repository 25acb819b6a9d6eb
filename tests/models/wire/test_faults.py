import json
import logging
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.models import ChatCompletionsModel, ModelError
from stepwell.models.wire import faults
from tests.models.helpers import CAPTURES, ask, fault_of
from tests.support.model_server import (
    API_KEY,
    DONE,
    HANG,
    Reply,
    chunk,
    error,
    message_item,
    response,
    stream,
    whole,
)

PER_MINUTE = "on tokens per min (TPM): Limit 30000, Requested {}. Please reduce the length of the messages."


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        *((status, "try later", "transient") for status in (408, 409, 500, 502, 503, 529)),
        *((status, "no", "fatal") for status in (400, 401, 402, 403, 404, 422)),
        (400, (CAPTURES / "chat_overflow.json").read_bytes(), "overflow"),
        (400, {"error": {"code": "context_length_exceeded", "message": "no"}}, "overflow"),
        (400, "prompt is too long: 9 tokens > 8 maximum", "overflow"),
        (400, "Your input exceeds the context window of this model.", "overflow"),
        (400, "This model's maximum context length is 8192 tokens.", "overflow"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", "overflow"),
        (400, "Please reduce the length of the messages or completion.", "overflow"),
        (500, "the request exceeds the available context size", "overflow"),
        (400, "prompt too long; exceeded max context length by 9 tokens", "overflow"),
        (400, {"error": {"type": "too_many_prompt_tokens", "message": "no"}}, "overflow"),
        (400, "Number of input tokens exceeds maximum length.", "overflow"),
        (400, "The number of tokens to keep is greater than the context length", "overflow"),
        (400, "invalid params, context window exceeds limit (2013)", "overflow"),
        (500, "tools param requires --jinja flag", "fatal"),
        (413, b"", "overflow"),
        (429, "try later", "throttled"),
        (429, PER_MINUTE.format(900), "throttled"),
        (400, "ThrottlingException: input is too long for now, please wait", "throttled"),
        (429, PER_MINUTE.format(45000), "fatal"),
        (413, PER_MINUTE.format(45000), "fatal"),
        (429, {"error": {"type": "insufficient_quota", "message": "no"}}, "fatal"),
        (400, {"error": {"code": "tool_use_failed", "message": "no"}}, "transient"),
    ],
)
async def test_an_error_is_classified_and_not_retried(server, either_model, status, body, kind):
    server.script(error(status, body))
    fault = await fault_of(either_model)
    assert (fault.kind, len(server.requests)) == (kind, 1)
    assert f"{server.url} answered {status}" in fault.message


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ({"error": {"message": "busy", "type": "server_error"}}, "transient"),
        ({"error": {"message": "no", "code": 401}}, "fatal"),
        ({"error": {"message": "no", "type": "invalid_request_error"}}, "fatal"),
        ({"error": "prompt is too long"}, "overflow"),
        ({"object": "error", "message": "no", "code": 400}, "fatal"),
        (chunk("error"), "transient"),
        ({"choices": [{"finish_reason": "error", "error": {"code": 402, "message": "no"}}]}, "fatal"),
        (b'event: error\ndata: {"type": "overloaded_error"}\n\n', "transient"),
    ],
)
async def test_an_error_inside_a_stream_is_classified_from_its_body(server, model, event, kind):
    server.script(stream(chunk(content="Hel"), event, DONE))
    assert (await fault_of(model)).kind == kind


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"message": "Out of capacity"}}],
        {"error": "Out of capacity"},
        {"detail": "Out of capacity"},
        {"error": "Service Unavailable", "message": "Out of capacity"},
        {"error": {"message": json.dumps({"error": {"message": "Out of capacity"}})}},
        {"error": {"message": "Provider returned error", "metadata": {"raw": "Out of capacity"}}},
        b"<html><style>h1 {}</style><h1>Out of\n capacity</h1></html>",
        b"Out\x00of\x1bcapacity",
    ],
)
async def test_the_servers_own_words_are_shown_whatever_their_envelope(server, model, body):
    server.script(error(503, body))
    assert (await fault_of(model)).message.endswith("503: Out of capacity")


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"Retry-After": "7"}, "wait", 7),
        ({"Retry-After": "7", "retry-after-ms": "1500"}, "wait", 1.5),
        ({"Retry-After": "7", "retry-after-ms": "0"}, "wait", 7),
        ({"retry-after-ms": "0"}, "wait", None),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, "wait", 0),
        ({"Retry-After": "1e99"}, "wait", faults.MAX_RETRY_AFTER_SECONDS),
        ({"Retry-After": "nan"}, "wait", None),
        ({"Retry-After": "soon"}, "wait", None),
        ({}, [{"error": {"details": [{"retryDelay": "34.5s"}]}}], 34.5),
        ({}, "wait", None),
    ],
)
async def test_the_wait_that_a_server_asks_for_is_passed_on(server, model, headers, body, seconds):
    server.script(error(429, body, headers))
    fault = await fault_of(model)
    assert (fault.kind, fault.retry_after) == ("throttled", seconds)


@pytest.mark.parametrize(
    ("status", "advice", "kind"),
    [
        (500, "false", "fatal"),
        (429, "false", "fatal"),
        (413, "false", "overflow"),
        (400, "true", "transient"),
        (429, "true", "throttled"),
    ],
)
async def test_a_server_may_say_whether_to_retry(server, model, status, advice, kind):
    server.script(error(status, "no", {"x-should-retry": advice}))
    assert (await fault_of(model)).kind == kind


async def test_the_stand_in_for_a_missing_key_is_not_hidden(server):
    server.script(error(400, "The effort must be 'none' or 'low'"))
    assert "must be 'none' or" in (await fault_of(ChatCompletionsModel("a", base_url=server.url))).message


def test_a_date_to_retry_at_becomes_seconds(monkeypatch):
    monkeypatch.setattr(faults.time, "time", lambda: 30.0)
    refusal = faults.ServerError("", 503, {"retry-after": "Thu, 01 Jan 1970 00:02:00 GMT"})
    assert faults.classify(refusal, "here", "").fault.retry_after == 90


async def test_an_endless_error_body_is_cut_short(server, model):
    server.script(Reply((b"x" * 2 * faults.MAX_ERROR_BYTES, HANG), status=500))
    assert len((await fault_of(model)).message) < 2 * faults.MAX_QUOTE_CHARACTERS


@pytest.mark.parametrize(
    "reply",
    [
        error(401, f"Incorrect API key provided: {API_KEY}."),
        error(401, "x" * (faults.MAX_QUOTE_CHARACTERS - 12) + API_KEY),
        stream({"error": f"bad key {API_KEY}"}),
        stream(f"data: bad key {API_KEY}\n\n".encode()),
    ],
)
async def test_a_key_that_the_server_echoes_reaches_no_message_or_log(server, model, caplog, reply):
    caplog.set_level(logging.DEBUG)
    server.script(reply)
    with pytest.raises(ModelError) as caught:
        await ask(model)
    assert API_KEY[:10] not in "".join(traceback.format_exception(caught.value)) + caplog.text


SAID = "rate limit of the secret plan"


@pytest.mark.parametrize(
    "reply",
    [
        stream(f'data: {{"choices": [{{"delta": {{"content": "{SAID}\n\n'.encode()),
        stream({"choices": SAID, "type": [SAID]}),
        stream({**chunk(content=SAID), "delta": SAID, "error": {"code": 500}}),
        stream({"type": "response.failed", "response": response(message_item(SAID), error={"code": "x"})}),
        whole(response(message_item(SAID), status="failed")),
        whole({"message": {"role": "assistant", "content": SAID}}),
        whole([{"content": SAID}]),
        error(400, {"error": {"code": "tool_use_failed", "failed_generation": SAID}}),
        error(500, f"Failed to parse input at pos 0: {SAID}"),
        error(500, f"error parsing tool call: raw='{SAID}'"),
    ],
)
async def test_what_the_model_said_reaches_no_fault_or_log(server, either_model, caplog, reply):
    caplog.set_level(logging.DEBUG)
    server.script(reply)
    fault = await fault_of(either_model)
    assert fault.kind == "transient"
    assert "secret plan" not in fault.message + caplog.text


async def test_a_dead_endpoint_is_named_with_a_remedy(dead_url):
    fault = await fault_of(ChatCompletionsModel("a", base_url=f"{dead_url}/v1?key=secret"))
    assert fault.kind == "transient"
    assert f"{dead_url}/v1 cannot be reached" in fault.message
    assert "Check that it is running" in fault.message
    assert "secret" not in fault.message


names = st.sampled_from(["error", "message", "code", "metadata", "raw", "detail"])
envelopes = st.recursive(
    st.none() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner),
)


@given(envelopes, st.none() | st.integers(300, 599))
def test_any_body_gives_a_message_that_can_be_stored(body, status):
    faults.classify(faults.ServerError(json.dumps(body), status), "here", "k").fault.message.encode()
