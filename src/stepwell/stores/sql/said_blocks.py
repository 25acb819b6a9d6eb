"""Blocks of the index of what was said. A block tells which of its messages have each term.

A message's key is its block's number times `MESSAGES`, plus its place in the block. A block is stored as a
row for each first byte of a hash, and one that names the thread at each place. It depends only on the
messages that it has now, so a message that is removed leaves no trace of its words. A full-text index would
keep those until it was next merged.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, TypeVar

from msgspec import DecodeError, msgpack

from stepwell.errors import StoreError
from stepwell.stores.sql.database import Connection
from stepwell.stores.terms import SAID_HASH_BYTES

T = TypeVar("T")

MESSAGES = 2048
_MOST_LISTED = 64
"""The places of a term are two bytes each, up to this many. Beyond that, there is a bit for every place."""
_THREADS_ROW = 256
_ROWS = 257
_HASH = re.compile(b".{%d}" % SAID_HASH_BYTES, re.DOTALL)
_DIGITS_AS_FLAGS = bytes.maketrans(b"01", b"\0\1")
_BUCKET = msgpack.Decoder(dict[bytes, bytes])
_THREADS = msgpack.Decoder(list[int])


def make(messages: Mapping[int, tuple[int, bytes]]) -> dict[int, bytes]:
    """Return the rows of a block by their numbers, given the thread and the hashes at each place."""
    threads, places = [0] * MESSAGES, defaultdict[bytes, bytearray](bytearray)
    for place, (thread, hashes) in sorted(messages.items()):
        threads[place], listed = thread, place.to_bytes(2)
        for term in set(_HASH.findall(hashes)):  # Two terms may have the same hash.
            places[term] += listed
    buckets: dict[int, dict[bytes, bytes | bytearray]] = defaultdict(dict)
    for term in sorted(places):
        held = places[term]
        buckets[term[0]][term] = held if len(held) <= 2 * _MOST_LISTED else _as_map(held)
    return _encoded({**buckets, _THREADS_ROW: threads})


def stored(db: Connection, block: int) -> dict[int, bytes]:
    keys = range(block * _ROWS, (block + 1) * _ROWS)
    return {key % _ROWS: body for key, body in db.terms_of("said_blocks", keys)}


def add(db: Connection, block: int, rows: Mapping[int, bytes]) -> None:
    _write(db, {block * _ROWS + number: body for number, body in rows.items()})


def _write(db: Connection, rows: Mapping[int, bytes]) -> None:
    """A row is changed where it lies. If it were made anew, SQLite would move others, and leave copies."""
    if rows:
        db.execute(
            f"INSERT INTO said_blocks VALUES {', '.join(['(?, ?)'] * len(rows))} "
            "ON CONFLICT (key) DO UPDATE SET terms = excluded.terms",
            [value for row in sorted(rows.items()) for value in row],
        )


def remove(db: Connection, block: int, hashes_by_place: Mapping[int, bytes]) -> None:
    terms = set(_HASH.findall(b"".join(hashes_by_place.values())))
    gone, first = sum([1 << place for place in hashes_by_place]), block * _ROWS
    buckets = dict(_read(db, {first + term[0] for term in terms}, _BUCKET))
    for term in terms:
        bucket = buckets.get(first + term[0], {})
        if left := _without(bucket.get(term, b""), gone):
            bucket[term] = left
        else:
            bucket.pop(term, None)
    changed: dict[int, Any] = dict(buckets)
    for key, threads in _read(db, [first + _THREADS_ROW], _THREADS):
        changed[key] = [0 if place in hashes_by_place else thread for place, thread in enumerate(threads)]
    _write(db, left_rows := _encoded(changed))
    listed, keys = db.among(changed.keys() - left_rows.keys())
    db.execute(f"DELETE FROM said_blocks WHERE key {listed}", keys)


def numbers(db: Connection) -> range:
    """The number of every block is in this range. The next block comes after it."""
    low, high = db.execute("SELECT (SELECT min(key) FROM said), (SELECT max(key) FROM said)").fetchone()
    return range(0) if low is None else range(low // MESSAGES, high // MESSAGES + 1)


def threads_with(db: Connection, hashes: Sequence[bytes]) -> set[int]:
    """Return the keys of the threads that have all these terms in one message."""
    bits_by_block = dict.fromkeys(numbers(db), -1)
    for term in hashes:
        buckets = _read(db, [block * _ROWS + term[0] for block in bits_by_block], _BUCKET)
        bits_by_block = {
            key // _ROWS: bits
            for key, bucket in buckets
            if (bits := bits_by_block[key // _ROWS] & _bits(bucket.get(term, b"")))
        }
    found: set[int] = set()
    for key, threads in _read(db, [x * _ROWS + _THREADS_ROW for x in bits_by_block], _THREADS):
        found.update(_selected(threads, bits_by_block[key // _ROWS]))
    return found


def _read(db: Connection, keys: Iterable[int], decoder: msgpack.Decoder[T]) -> Iterator[tuple[int, T]]:
    """One row is decoded at a time, since holding them all would take tens of megabytes."""
    try:
        for key, body in db.terms_of("said_blocks", list(keys)):
            yield key, decoder.decode(body)
    except DecodeError:
        raise StoreError("The index of what was said is damaged. Restore the store from a backup.") from None


def _encoded(rows: Mapping[int, Any]) -> dict[int, bytes]:
    """A row that has no term, or names no thread, is left out."""
    return {key: msgpack.encode(row) for key, row in rows.items() if any(row)}


def _is_map(places: bytes) -> bool:
    return len(places) > 2 * _MOST_LISTED


def _listed(places: bytes | bytearray) -> tuple[int, ...]:
    return struct.unpack(f">{len(places) // 2}H", places)


def _as_map(listed: bytearray) -> bytes:
    digits = bytearray(b"0") * MESSAGES
    for place in _listed(listed):
        digits[place] = 49  # The digit 1.
    return int(digits[::-1], 2).to_bytes(MESSAGES // 8)


def _bits(places: bytes) -> int:
    return int.from_bytes(places) if _is_map(places) else sum([1 << place for place in _listed(places)])


def _without(places: bytes, gone: int) -> bytes:
    if not _is_map(places):
        left = [place for place in _listed(places) if not gone >> place & 1]
    elif (bits := _bits(places) & ~gone).bit_count() <= _MOST_LISTED:
        left = list(_selected(range(MESSAGES), bits))
    else:
        return bits.to_bytes(len(places))
    return struct.pack(f">{len(left)}H", *left)


def _selected(items: Iterable[T], bits: int) -> Iterator[T]:
    return compress(items, f"{bits:b}"[::-1].encode().translate(_DIGITS_AS_FLAGS))
