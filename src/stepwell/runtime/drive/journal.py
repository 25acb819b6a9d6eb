"""Records to stored entries and back, with their checksums, cursors and snapshots."""

import re
import zlib
from collections.abc import AsyncIterator, Iterable

from msgspec.structs import replace

from stepwell.errors import UnreadableRecord, UsageError
from stepwell.kernel.core.state import State
from stepwell.kernel.format.codec import OneOf, decode, encode
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.notices import as_sent
from stepwell.kernel.machine import apply
from stepwell.kernel.records import Compacted, Moved, Record, Rewound, Trimmed
from stepwell.kernel.upgrade import from_format_1
from stepwell.stores.protocol import Entry, Snapshot, Store, ThreadView, require_undeleted
from stepwell.version import __version__

RECORD_VERSION = 2
SNAPSHOT_RECORDS = 1000
"""A snapshot is written after this many records."""
PAGE_ENTRIES = 2000
_RECORDS = OneOf(Record)
_CURSOR = re.compile(r"([0-9]{1,15})-([0-9]{1,15})")


def to_entries(records: Iterable[Record], after: int, epoch: int) -> list[Entry]:
    # The checksum starts from the seq, so that a record in the wrong place fails it too.
    bodies = enumerate(map(encode, records), after + 1)
    return [Entry(seq, epoch, RECORD_VERSION, zlib.crc32(body, seq), body) for seq, body in bodies]


def to_record(thread: str, entry: Entry, seq: int) -> Record:
    """`seq` is where the caller expects to be. A gap is damage too."""
    if entry.seq != seq:
        raise damaged(thread, seq, "it is missing")
    if zlib.crc32(entry.body, seq) != entry.checksum:
        raise damaged(thread, seq, "its checksum does not match")
    try:
        if not 1 <= entry.version <= RECORD_VERSION:
            raise UnreadableRecord(f"it has version {entry.version}")
        record: Record = _RECORDS.decode(entry.body)
    except UnreadableRecord as error:
        raise UnreadableRecord(
            f"Record {seq} of thread {thread!r} is from a newer release: {error}. "
            "The thread was left untouched. Upgrade Stepwell."
        ) from None
    return from_format_1(record) if entry.version == 1 else record


async def record_at(store: Store, thread: str, nonce: str, seq: int) -> Record:
    entries = await store.read(thread, seq - 1, 1, nonce)
    if not entries:
        await require_undeleted(store, thread, nonce)
        raise damaged(thread, seq, "it is missing")
    return to_record(thread, entries[0], seq)


def damaged(thread: str, seq: int, why: str) -> UnreadableRecord:
    return UnreadableRecord(
        f"Record {seq} of thread {thread!r} is damaged: {why}. Other threads are not affected. "
        "Restore the thread from a backup, fork it from before this record, or delete it."
    )


def fold(state: State, thread: str, entry: Entry) -> Record:
    """Apply the next entry."""
    record = to_record(thread, entry, state.seq + 1)
    try:
        apply(state, record)
    except (LookupError, ValueError, StopIteration, UnreadableRecord) as error:
        raise damaged(thread, entry.seq, "it does not follow from the records before it") from error
    return record


async def pages(
    store: Store, thread: str, nonce: str, after: int, until: int | None
) -> AsyncIterator[list[Entry]]:
    """Raises `NotFound` if a delete keeps it from reaching `until`. With no `until`, it just ends."""
    while (limit := PAGE_ENTRIES if until is None else min(PAGE_ENTRIES, until - after)) > 0:
        page = await store.read(thread, after, limit, nonce)
        if not page and until is not None:
            await require_undeleted(store, thread, nonce)
        yield page
        if len(page) < limit:
            return
        after += limit


async def state_at(store: Store, view: ThreadView, cursor: str | None = None) -> State:
    """The state of the thread that was viewed, as of a cursor or else of the view."""
    thread = view.info.id
    head = view.head if cursor is None else await seek(store, thread, cursor)
    return (await restore(store, thread, head, view.nonce))[0]


async def restore(store: Store, thread: str, head: int, nonce: str = "") -> tuple[State, int]:
    """The state after record `head`, and the seq of the snapshot that it was built on."""
    state = from_snapshot(await store.snapshot(thread) if head else None) or State()
    if state.seq > head or nonce not in ("", state.nonce):
        state = State()
    base = state.seq
    await catch_up(store, thread, state, head, nonce)
    return state, base


async def catch_up(store: Store, thread: str, state: State, head: int, nonce: str) -> None:
    async for page in pages(store, thread, nonce, state.seq, head):
        for entry in page:
            fold(state, thread, entry)
    if state.seq != head:
        raise damaged(thread, state.seq + 1, "it is missing")


async def conversation(store: Store, thread: str, state: State) -> list[Message]:
    """Every turn up to this state, as it was before anything left the window."""
    if not state.window_changes:
        return list(map(as_sent, state.turns))
    whole = State()
    async for page in pages(store, thread, state.nonce, 0, state.seq):
        for entry in page:
            record = to_record(thread, entry, whole.seq + 1)
            if isinstance(record, Rewound):
                record = replace(record, cut=replace(record.cut, window=None))
            apply(whole, Moved(states=record.states) if isinstance(record, Trimmed | Compacted) else record)
    if whole.seq != state.seq:
        raise damaged(thread, whole.seq + 1, "it is missing")
    return list(map(as_sent, whole.turns))


def to_snapshot(state: State) -> Snapshot:
    return Snapshot(__version__, zlib.compress(encode(state), 1))


def from_snapshot(snapshot: Snapshot | None) -> State | None:
    """A snapshot is only a cache: one that is damaged, or from another release, is ignored."""
    if snapshot is None or snapshot.release != __version__:
        return None
    try:
        state: State = decode(zlib.decompress(snapshot.body), State)
    except (zlib.error, UnreadableRecord):
        return None
    return state


def cursor(entry: Entry) -> str:
    """A power cut may lose the journal's end, and its seqs are then used again, but by a later epoch."""
    return f"{entry.epoch}-{entry.seq}"


async def seek(store: Store, thread: str, text: str | None) -> int:
    """The seq of the last record that a reader at this cursor has seen."""
    if text is None:
        return 0
    if not isinstance(text, str) or not (found := _CURSOR.fullmatch(text)):
        raise UsageError(f"{text!r} is not a cursor. Use the `cursor` of an event of this thread.")
    return await store.seek(thread, int(found[1]), int(found[2]))
