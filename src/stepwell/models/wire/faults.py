"""Works out what a server's error means, in any wire format. The kernel decides what to do about it."""

import html
import json
import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from typing import Literal

from stepwell.credentials import hide
from stepwell.kernel.format.model import ModelFault
from stepwell.kernel.format.values import Json, clean
from stepwell.models import windows
from stepwell.models.protocol import ModelError

MAX_ERROR_BYTES = 64 * 1024
MAX_QUOTE_CHARACTERS = 600
MAX_RETRY_AFTER_SECONDS = 24 * 3600.0
SEND_LESS = "Send less, or use a model with a larger context window."
_MAX_NESTING = 8

Kind = Literal["transient", "throttled", "stale", "overflow", "fatal"]

_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance)|credit balance is too low|spend_limit_reached|billing_error"
    r"|reached your .{0,30}usage limits",
    re.I,
)
_THROTTLED = re.compile(r"rate[_ -]?limit|throttl|too many requests|(tokens|requests) per min", re.I)
_LIMIT_AND_REQUEST = re.compile(r"limit:? (\d{1,12})\b.{0,40}?requested:? ~?(\d{1,12})", re.I)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|context_window_exceeded|(prompt|input) is too long"
    r"|input token count is \d+ but model only supports|request payload size exceeds"  # Vertex, Gemini
    r"|exceeds the (available )?context|maximum (context|prompt) length|context size has been exceeded"
    r"|input token count.{0,60}exceeds|reduce the length of the messages|exceed context limit"
    r"|prompt too long|too_many_prompt_tokens|length of all messages is too long"  # Ollama Cloud, Perplexity
    r"|input tokens exceed|too many (input tokens|total text bytes)"  # Bedrock
    r"|(greater|longer) than the (model'?s )?context length|context length of only"  # LM Studio, Together
    r"|max_prompt_tokens_exceeded|token count of \d+ exceeds"  # Copilot
    r"|context window exceeds limit|exceeded model token limit"  # MiniMax, Kimi
    r"|maximum allowed input length|range of input length",  # OpenRouter, DashScope
    re.I,
)
REFUSED_MEDIA = re.compile(
    r"(image|audio) input is not supported|required for image input|(support|process) (input )?(image|audio)"
    r"|not (a|support) multimodal|failed to (load|decode|process).{0,12} image|unknown image format"
    r"|invalid_image|image_(too|parse|file)_|_image_(file|media)|download_image",
    re.I,
)
"""Matches errors about an attachment that come with a status, such as 404 or 500, that does not show it."""
# Groq, llama.cpp and Ollama send these when they cannot parse the model's output, and they quote it.
_BAD_GENERATION = re.compile(
    r"tool_use_failed|failed_generation|failed to parse (input at pos|tool call)|error parsing tool call",
    re.I,
)
_BAD_REQUEST = re.compile(
    r"invalid_(request|api_key|prompt|image|base64)|(authentication|permission|not_found)_error"
    r'|_policy(_violation)?"|data_residency'
)
# These stand in for the key of a server that takes none. They are also ordinary words of an error.
_PLACEHOLDER_KEYS = ("", "none", "empty", "ollama")
_RETRY_DELAY = re.compile(r'retryDelay\\*"\s*:\s*\\*"([\d.]+)s')
# JSON web tokens are matched because a user's own client may fetch one for each request, so that we never
# learn its value.
_KEY_SHAPED = re.compile(r"\beyJ[\w-]{8,}\.[\w.-]+|\bsk-[\w*.-]{8,}|(?<=Bearer )[\w*.~+/=-]{8,}")


def failure(kind: Kind, message: str, retry_after: float | None = None) -> ModelError:
    return ModelError(ModelFault(kind, message, retry_after))


class ServerError(Exception):
    """An error in the server's own words. It may quote a key, so only `classify` may make a message of it.

    `status` is None for an error inside a reply that began well. `body` is then the error alone, without the
    reply around it.
    """

    def __init__(self, body: str, status: int | None = None, headers: Mapping[str, str] | None = None):
        super().__init__()
        self.body = body[:MAX_ERROR_BYTES]
        self.status = status
        self.headers = headers or {}
        self.sent_keys: list[str] = []
        """The credentials in the headers of the request, if the client raised this."""


def classify(error: ServerError, address: str, *keys: str) -> ModelError:
    what = f"answered {error.status}" if error.status else "reported an error"
    if _BAD_GENERATION.search(error.body):
        # The model may do better next time. Its words are left out, as a stream rule may mask them.
        reason = "the model wrote a tool call or an answer that the server could not parse."
        return failure("transient", f"The model server at {address} {what}: {reason}")
    words, inner_status = _unwrap(error.body)
    kind, remedy = _kind_and_remedy(error.status or inner_status, error.body)
    if kind != "overflow":
        kind = _as_the_server_advises(kind, error.headers.get("x-should-retry", ""))
    message = f"The model server at {address} {what}: {quote(words, *keys) or 'no reason given'}"
    if remedy:
        message = f"{message.rstrip('.')}. {remedy}"
    if kind == "overflow":
        return ModelError(ModelFault(kind, message, context_window=windows.named_in(error.body)))
    return failure(kind, message, _retry_after(error) if kind in ("transient", "throttled") else None)


def quote(words: str, *keys: str) -> str:
    """Makes another program's text safe to store and show: keys are hidden, and it becomes one short line."""
    for key in sorted((x for x in keys if x.lower() not in _PLACEHOLDER_KEYS), key=len, reverse=True):
        # A placeholder such as "x" must not blank out letters in every word.
        pattern = re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
        words = re.sub(pattern, "[key]", words)
    words = hide(_KEY_SHAPED.sub("[key]", clean(words)))
    words = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", words).split())
    return words if len(words) <= MAX_QUOTE_CHARACTERS else words[:MAX_QUOTE_CHARACTERS] + "…"


def _kind_and_remedy(status: int | None, body: str) -> tuple[Kind, str]:
    if "API_KEY_INVALID" in body:  # Gemini sends this with the status 400.
        status = 401
    if status == 402 or _NO_CREDIT.search(body):
        return "fatal", "Add credit to the account or raise its spending limit, then continue the run."
    # Throttling is worded much like overflow ("too many tokens"), and compacting would not help it.
    if status == 429 or _THROTTLED.search(body):
        sizes = _LIMIT_AND_REQUEST.search(body)
        if sizes and int(sizes[2]) > int(sizes[1]):
            return "fatal", "This one request is over the rate limit: raise the limit, or send less."
        return "throttled", ""
    if status == 413 or _OVERFLOW.search(body):
        return "overflow", SEND_LESS
    if "requires --jinja" in body:
        return "fatal", "Start llama-server with --jinja."
    if status in (None, 404, 500) and REFUSED_MEDIA.search(body):
        return "fatal", "Check that the model takes this kind of file."
    if status in (401, 403):
        return "fatal", "Check the API key, and that it may use this model."
    if status in (404, 405):
        return "fatal", "Check the model's name and the base URL."
    if status is None:
        is_permanent = bool(_BAD_REQUEST.search(body))
    else:
        is_permanent = status < 500 and status not in (408, 409, 425, 498, 499)
    return ("fatal", "Check the model's name, settings and tools.") if is_permanent else ("transient", "")


def _as_the_server_advises(kind: Kind, should_retry: str) -> Kind:
    if should_retry == "false":
        return "fatal"
    return "transient" if should_retry == "true" and kind == "fatal" else kind


def _unwrap(body: str) -> tuple[str, int | None]:
    """Returns the innermost message of a nested JSON error, and any HTTP status named on the way to it."""
    value: Json = body
    status = None
    for _ in range(_MAX_NESTING):
        if isinstance(value, str):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                return _without_markup(value), status
        elif isinstance(value, list) and value:
            value = value[0]
        elif isinstance(value, dict):
            codes = (str(value.get(name)) for name in ("code", "status", "status_code"))
            status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), status)
            # A gateway's own message is "Provider returned error", with the provider's in `metadata`.
            raw = value["metadata"].get("raw") if isinstance(value.get("metadata"), dict) else None
            nested = value.get("error") if isinstance(value.get("error"), dict) else None
            value = raw or nested or value.get("message") or value.get("error") or value.get("detail")
    return body, status


def _without_markup(text: str) -> str:
    if not text.lstrip().startswith("<"):
        return text
    return html.unescape(re.sub(r"(?is)<(script|style)\b.*?(</\1>|\Z)|<[^<>]*>", " ", text))


def _retry_after(error: ServerError) -> float | None:
    header = error.headers.get("retry-after", "")
    in_body = _RETRY_DELAY.search(error.body)
    milliseconds = _number(error.headers.get("retry-after-ms", ""))
    for seconds in (
        # Servers send 0 here when they do not know, even beside a `Retry-After` that gives the real wait.
        milliseconds / 1000 if milliseconds > 0 else math.nan,
        _number(header),
        _seconds_until(header),
        _number(in_body[1] if in_body else ""),
    ):
        if math.isfinite(seconds):
            return min(max(seconds, 0.0), MAX_RETRY_AFTER_SECONDS)
    return None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _seconds_until(date: str) -> float:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
