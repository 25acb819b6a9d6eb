"""JSON as a data part, in which the SDK holds every number as a double."""

from a2a.types import a2a_pb2 as wire
from google.protobuf import json_format  # type: ignore[import-untyped, unused-ignore]

from stepwell.kernel.format.values import Json

JSON = "application/json"
MAX_EXACT_NUMBER = 2**53 - 1


def as_part(value: Json) -> wire.Part:
    json_format.ParseDict(exact(value), (part := wire.Part(media_type=JSON)).data)
    return part


def of_part(part: wire.Part) -> Json:
    return _with_integers(json_format.MessageToDict(part.data))


def exact(value: Json) -> Json:
    """An integer that a double would round becomes a string."""
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [exact(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > MAX_EXACT_NUMBER else value


def _with_integers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _with_integers(value[key]) for key in sorted(value)}  # A repeat may come in any order.
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= MAX_EXACT_NUMBER
    return int(value) if is_whole else value
