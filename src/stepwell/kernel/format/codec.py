"""Records, inputs, actions and state as JSON. No pickle, and no import by a stored name."""

from typing import Any, get_args

import msgspec

from stepwell.kernel.errors import UnreadableRecord
from stepwell.kernel.format.messages import File, Message, Transcript

_INTERNAL = ("typed", "run_inbox", "opaque", "accepted_seq", "ended_seq", "fingerprint")
_FILE_CONTENT = ("source", "data", "text")


class SelfEncoding:
    """A class that is not a struct, and that converts itself to and from JSON."""

    __slots__ = ()

    def to_builtin(self) -> object:
        raise NotImplementedError

    @classmethod
    def from_builtin(cls, value: Any) -> object:
        raise NotImplementedError


def _to_builtin(value: object) -> object:
    if isinstance(value, Transcript):
        return list(value)
    if isinstance(value, SelfEncoding):
        return value.to_builtin()
    raise TypeError(f"{type(value).__name__} is not JSON")


def _from_builtin(kind: type, value: object) -> object:
    if kind is Transcript:
        return Transcript(msgspec.convert(value, list[Message]))
    if issubclass(kind, SelfEncoding):
        return kind.from_builtin(value)
    raise NotImplementedError


encode = msgspec.json.Encoder(enc_hook=_to_builtin).encode
"""Encode a record, an input, an action or a state as JSON bytes."""
_decoders: dict[Any, msgspec.json.Decoder[Any]] = {}


def decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    if kind not in _decoders:
        _decoders[kind] = msgspec.json.Decoder(kind, dec_hook=_from_builtin)
    return _decoders[kind]


def decode(data: bytes | str, kind: Any) -> Any:
    """Read JSON back as `kind`, which is a class, or a union such as `Record`, `Input` or `Action`."""
    try:
        return decoder(kind).decode(data)
    except msgspec.DecodeError as error:
        raise UnreadableRecord(f"this release cannot read it ({error})") from None


class OneOf:
    """Decodes the members of a large union, and prepares only those that it meets.

    Preparing all kinds of record would take a new process longer than restoring a long thread does.
    """

    def __init__(self, union: Any) -> None:
        configs = {kind: kind.__struct_config__ for kind in get_args(union)}
        self._by_opening = {encode({x.tag_field: x.tag})[:-1]: kind for kind, x in configs.items()}
        self._union = union

    def decode(self, data: bytes) -> Any:
        opening = data[: data.find(b'"', len(b'{"kind":"')) + 1]
        return decode(data, self._by_opening.get(opening, self._union))


def plain(value: object, tag_field: str | None = "type") -> Any:
    """JSON for others, with every public field. With no `tag_field`, tags have their stored names."""
    if isinstance(value, msgspec.Struct):
        config, names = value.__struct_config__, value.__struct_fields__
        if isinstance(value, File):  # A reference has no content, which is not the same as an empty file.
            names = tuple(x for x in names if x not in _FILE_CONTENT or getattr(value, x))
        elif config.tag == "run_result":  # Its `output` stands for this field.
            names = tuple(x for x in names if x != "answer")
        fields = {x: plain(getattr(value, x), tag_field) for x in names if x[0] != "_" and x not in _INTERNAL}
        return {tag_field or config.tag_field: config.tag, **fields} if config.tag else fields
    if isinstance(value, list | tuple | Transcript):
        return [plain(item, tag_field) for item in value]
    return {key: plain(item, tag_field) for key, item in value.items()} if isinstance(value, dict) else value
