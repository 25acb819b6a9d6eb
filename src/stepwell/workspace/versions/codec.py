"""The stored form of a content: a byte for its kind, then its data, compressed with zlib.

Its name is the SHA-256 of that byte and the data, so no file can pass for a version. A version is
MessagePack. It lists what changed since its parent, or every path if it has none.
"""

import zlib
from hashlib import sha256

import msgspec

from stepwell.errors import UnreadableRecord
from stepwell.stores.protocol import Content
from stepwell.workspace.versions.trees import Changes, Entry, decoded, encoded

PIECE, VERSION = b"p", b"v"
_MAX_BYTES = 500_000_000


class _Version(msgspec.Struct, array_like=True):
    parent: bytes
    changes: list[tuple[bytes, Entry | None]]

    @property
    def links(self) -> tuple[bytes, ...]:
        pieces = (piece for _, entry in self.changes if entry for piece in entry.pieces)
        return tuple(dict.fromkeys([*filter(None, [self.parent]), *pieces]))


def name_of(kind: bytes, data: bytes) -> bytes:
    digest = sha256(kind)
    digest.update(data)
    return digest.digest()


def pack_piece(name: bytes, data: bytes) -> Content:
    return Content(name, PIECE + zlib.compress(data, 1))


def pack_version(parent: str, changes: Changes) -> Content:
    version = _Version(bytes.fromhex(parent), [(encoded(path), changes[path]) for path in sorted(changes)])
    data = msgspec.msgpack.encode(version)
    return Content(name_of(VERSION, data), VERSION + zlib.compress(data, 1), version.links)


def damaged(name: bytes, problem: str) -> UnreadableRecord:
    return UnreadableRecord(
        f"The content {name.hex():.16} of a workspace is {problem}. Restore its thread from a backup."
    )


def _inflate(name: bytes, body: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(body[1:], _MAX_BYTES)
    except (zlib.error, TypeError):
        raise damaged(name, "damaged") from None


def unpack(name: bytes, body: bytes | None) -> bytes:
    if body is None:
        raise damaged(name, "missing")
    if name_of(bytes(body[:1]), data := _inflate(name, body)) != name:
        raise damaged(name, "damaged")
    return data


def _decode(name: bytes, data: bytes) -> _Version:
    try:
        return msgspec.msgpack.decode(data, type=_Version)
    except msgspec.DecodeError:
        raise damaged(name, "not a version") from None


def unpack_version(name: bytes, body: bytes | None) -> tuple[str, Changes]:
    """Its parent, and its changes."""
    version = _decode(name, unpack(name, body))
    return version.parent.hex(), {decoded(path): entry for path, entry in version.changes}


def from_body(body: bytes) -> Content:
    """A content's name and links follow from its body, so an export carries nothing else."""
    kind, data = body[:1], _inflate(b"", body)
    name = name_of(kind, data)
    return Content(name, body, _decode(name, data).links if kind == VERSION else ())
