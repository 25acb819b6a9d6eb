"""Finds threads by what was said in them, after indexing those that no commit could index."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from stepwell.errors import NotFound, StoreError, UnreadableRecord, UsageError
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.values import as_text
from stepwell.kernel.machine import apply
from stepwell.runtime.drive import indexing, journal
from stepwell.stores.protocol import Reindexed, Rows, Said, Store, ThreadFilter, ThreadInfo
from stepwell.stores.terms import has_all, hashes_of

log = logging.getLogger("stepwell")

MAX_SEARCH_CHARACTERS = 200
_THREADS_AT_ONCE = 100


def terms_of(search: str | None) -> tuple[str, ...]:
    if search is None:
        return ()
    is_short_text = isinstance(search, str) and len(search) <= MAX_SEARCH_CHARACTERS
    if not (found := indexing.terms_of([search]) if is_short_text else []):
        raise UsageError(
            f"Cannot search for {search!r:.80}. Give words or numbers, in at most "
            f"{MAX_SEARCH_CHARACTERS} characters."
        )
    return tuple(found)


async def read(store: Store, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]:
    if not where.terms or await catch_up(store, where.owner):
        return await store.threads(where, after, limit)
    # The older format has no index, and reading must not upgrade it. So the journals are read.
    rows, found = await store.threads(replace(where, terms=()), after, limit), Rows[ThreadInfo]()
    found.keys, found.cut_at = [], rows.cut_at
    matches = await _first_in_journals(store, [info.id for info in rows], where.terms)
    for key, info in zip(rows.keys, rows, strict=True):
        if info.id in matches:
            found.append(info)
            found.keys.append(key)
    return found


async def first_matches(store: Store, threads: Sequence[str], terms: Sequence[str]) -> dict[str, Said]:
    """Return each thread's first message that has all the terms."""
    found = await store.first_matches(threads, terms)
    return await _first_in_journals(store, threads, terms) if found is None else found


async def _first_in_journals(store: Store, threads: Sequence[str], terms: Sequence[str]) -> dict[str, Said]:
    found: dict[str, Said] = {}
    for thread in threads:
        for message in await _said(store, thread, None):
            if has_all(message.hashes, terms):
                found.setdefault(thread, message)
    return found


async def catch_up(store: Store, owner: str | None = None) -> bool:
    """Index the threads that need it. Return False if the store has the older format, which has no index.

    It may be cut off, and run again.
    """
    after = 0
    while (threads := await store.unindexed(owner, after, _THREADS_AT_ONCE)) is not None:
        if threads:
            await store.reindex([Reindexed(x, await _said(store, x.thread, x.head)) for x in threads])
        with suppress(StoreError):  # A store that cannot be written is still searched, if more slowly.
            while await store.pack_said():
                pass
        if len(threads) < _THREADS_AT_ONCE:
            return True
        after = threads[-1].key
    return False


async def _said(store: Store, thread: str, head: int | None) -> list[Said]:
    """A damaged thread must not keep the others from being found. What came before the damage is found."""
    transcript = _Transcript()
    try:
        # It needs no nonce: what is found is indexed, or read for an excerpt, by the thread's key.
        async for page in journal.pages(store, thread, "", 0, head):
            for entry in page:
                transcript.add(journal.to_record(thread, entry, transcript.state.seq + 1))
    except NotFound:
        return []
    except (UnreadableRecord, LookupError, ValueError, StopIteration) as error:
        log.warning("A search does not cover all of thread %r: %s", thread, error)
    return await asyncio.to_thread(transcript.said)


@dataclass
class _Message:
    seq: int
    number: int
    run_id: str | None
    texts: list[str]
    rewrites: dict[str, str] = field(default_factory=dict)
    """What a guard has put in the place of some of the texts."""

    def terms(self) -> list[str]:
        """Not every reader is shown what a guard wrote, so that can only take words away."""
        found = indexing.terms_of(self.texts)
        if not self.rewrites:
            return found
        left = set(indexing.terms_of([self.rewrites.get(text, text) for text in self.texts]))
        return [term for term in found if term in left]

    def rewrite(self, old: str, new: str) -> None:
        self.rewrites |= {x: new for x in self.texts if self.rewrites.get(x, x).strip() == old.strip()}


class _Transcript:
    """What has been said in a thread and still stands, from all its records in order."""

    def __init__(self) -> None:
        self.state = State()
        self._messages: list[_Message] = []
        self._started_seqs: dict[str, int] = {}
        self._is_fork = False

    def said(self) -> list[Said]:
        return [Said(x.seq, x.number, hashes_of(found)) for x in self._messages if (found := x.terms())]

    def add(self, record: r.Record) -> None:
        seq = self.state.seq + 1
        match record:
            case r.ThreadForked():
                self._is_fork = True
            case r.MessagesAdded():
                # Nothing in a fork tells an answer that was accepted from one that was held back.
                for number, texts in enumerate(indexing.messages_in(record)):
                    if (added := record.messages[number]).role == "user" or not (
                        self._is_fork or added.calls
                    ):
                        self._messages.append(_Message(seq, number, None, texts))
            case r.RunStarted():
                self._started_seqs[record.run_id] = seq
            case r.RequestJoined():
                for message in self._of_run(record.run_id):
                    message.run_id = record.into
            case r.Rewound():
                self._drop(record.cut.run_ids)
            case r.HooksRan(hook="on_input"):
                self._rewrite(record)
        apply(self.state, record)
        run_id = record.run_id if isinstance(record, r.RequestAccepted | r.RunEnded) else None
        for number, texts in enumerate(indexing.said_in(record, self.state) or ()):
            self._messages.append(_Message(seq, number, run_id, texts))

    def _of_run(self, run_id: str) -> list[_Message]:
        return [message for message in self._messages if message.run_id == run_id]

    def _drop(self, run_ids: tuple[str, ...]) -> None:
        start = self._started_seqs[run_ids[0]]
        self._messages = [
            x for x in self._messages if (x.run_id not in run_ids if x.run_id else x.seq < start)
        ]

    def _rewrite(self, record: r.HooksRan) -> None:
        """The record has not been applied, so the state still has the texts that it replaces."""
        state = self.state
        for number, index, new in record.texts:
            if isinstance(old := state.turns[number - state.first_turn].parts[index], Text):
                for message in self._messages:
                    message.rewrite(old.text, "" if new.notice else new.text)
        if record.input is not None or record.is_rejected:
            new_input = "" if record.is_rejected else as_text(record.input)
            for message in self._of_run(state.active_run.id):
                message.rewrites = dict.fromkeys(message.texts, new_input)
