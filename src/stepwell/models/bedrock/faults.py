"""What Bedrock's errors mean, where that differs from what their status means elsewhere."""

import json
import re
from typing import Any

from stepwell.models.bedrock.traits import Traits
from stepwell.models.protocol import ModelError
from stepwell.models.wire.faults import SEND_LESS, Kind, ServerError, failure

_STATUSES = {"validationexception": 400, "accessdeniedexception": 403, "throttlingexception": 429}
# At other servers these words may be about any field, so the shared wordings of an overflow leave them out.
_PROMPT_TOO_LONG = re.compile(r"expected maxLength", re.I)
_EXPIRED = re.compile(r"ExpiredToken|(token|key)\b.{0,40}\bexpired", re.I)
_LACKS = re.compile(r"support|not permitted|not allow|deprecated|may not be|must be either", re.I)
# For each trait that the server can refuse: how its error names it, and what we call it.
_REFUSABLE = {
    "cache_points": (r"cachePoint|prompt caching", "cache points"),
    "citations": (r"citations", "citations"),
    "sampling": (r"temperature|top_?p\b", "temperature or top_p"),
    "stop_sequences": (r"stop_?sequences", "stop"),
    "forced_calls": (r"tool_?choice", "a forced tool_choice"),
    "strict_tools": (r"\bstrict\b", "strict_tools"),
    "streamed_tools": (r"tool use in streaming mode", "a stream with tools"),
}


def stream_error(name: str, body: str, *, has_begun: bool) -> ServerError:
    """An exception in a stream has a name but no status. Any that is not listed may pass with a retry.

    Once part of the reply has been passed on, the status goes in the body, so that the request is not sent
    again within this attempt.
    """
    status = _STATUSES.get(name.lower())
    if has_begun or status is None:
        return ServerError(json.dumps({"status": status, "message": body}))
    return ServerError(body, status)


def _words(error: ModelError) -> tuple[int | None, str]:
    """Returns the status of the server's error, and its type and body. They may quote a credential."""
    if not isinstance(cause := error.__context__, ServerError):
        return None, ""
    return cause.status, f"{cause.headers.get('x-amzn-errortype', '')} {cause.body}"


def refused_trait(error: ModelError, traits: Traits) -> tuple[Traits, str] | None:
    """If the error says that the model lacks something, returns the traits without it, and its name."""
    status, words = _words(error)
    if error.fault.kind == "fatal" and status in (400, 403) and _LACKS.search(words):
        for trait, (wording, what) in _REFUSABLE.items():
            if getattr(traits, trait) and re.search(wording, words, re.I):
                turned_off: dict[str, Any] = {trait: False}
                return traits._replace(**turned_off), what
    return None


def has_expired(error: ModelError) -> bool:
    status, words = _words(error)
    return status in (401, 403) and bool(_EXPIRED.search(words))


def reclassified(error: ModelError, *, is_signed: bool) -> ModelError | None:
    """Returns a better error, or None if this one is right."""
    status, words = _words(error)
    kind: Kind = "fatal"
    if error.fault.kind != "fatal":
        return None
    if _PROMPT_TOO_LONG.search(words):
        kind, remedy = "overflow", SEND_LESS
    elif status == 424:  # The model itself failed, as when it writes a call that cannot be parsed.
        kind, remedy = "transient", ""
    elif "ServiceQuotaExceeded" in words:
        kind, remedy = "throttled", ""
    elif "on-demand throughput" in words:
        remedy = "Put the profile's prefix, such as `us.` or `global.`, before the model's name."
    elif re.search(r"signature (expired|not yet current)", words, re.I):
        remedy = "Check this machine's clock."
    elif has_expired(error):
        remedy = f"Renew the {'AWS credentials' if is_signed else 'API key'}, then continue the run."
    elif status == 403 and is_signed:
        remedy = "Check the AWS credentials, and that they may invoke this model in this region."
    else:
        return None
    return with_remedy(error, kind, remedy)


def with_remedy(error: ModelError, kind: Kind, remedy: str) -> ModelError:
    """The last sentence of a fatal error from a server is its remedy, which this replaces."""
    return failure(kind, f"{error.fault.message.rpartition('. ')[0]}. {remedy}".rstrip())
