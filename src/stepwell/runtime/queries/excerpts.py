"""Gives each thread that a search has found a few words of the message that matched, from its journal."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from stepwell.errors import UnreadableRecord
from stepwell.kernel import records as r
from stepwell.kernel.format.values import as_text
from stepwell.runtime.drive import indexing, journal
from stepwell.runtime.queries import searching
from stepwell.stores.protocol import Said, Store, ThreadInfo
from stepwell.stores.terms import STOP_WORDS, has_all, hashes_of

MAX_EXCERPT_CHARACTERS = 160
_CHARACTERS_BEFORE = 40
_Records = Mapping[tuple[int, int], r.Record]
_GAP = "\u2026"
_WORD = re.compile(r"\S{1,40}")
"""Some scripts have no spaces, so a long run counts as several words."""


async def added_to(
    store: Store, threads: Sequence[ThreadInfo], keys: Sequence[int], terms: Sequence[str]
) -> list[ThreadInfo]:
    """A thread whose message has gone since the search, or is damaged, gets no excerpt.

    Records are read by the `keys` of the listing, since a new thread may have taken an id by now.
    """
    key_by_id = {info.id: key for info, key in zip(threads, keys, strict=True)}
    matches = await searching.first_matches(store, [*key_by_id], terms)
    records = await _read(store, [(key_by_id[thread], said.seq) for thread, said in matches.items()])
    ends = [(key, end) for (key, _), end in records.items() if isinstance(end, r.RunEnded)]
    records |= await _read(store, [(key, seq) for key, end in ends for seq in _answer_seqs(end)])
    found = []
    for info, key in zip(threads, keys, strict=True):
        try:
            found.append(replace(info, excerpt=_around(_text(records, key, matches[info.id]), terms)))
        except LookupError:
            found.append(info)
    return found


async def _read(store: Store, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], r.Record]:
    records = {}
    for (key, seq), entry in (await store.entries_at(places)).items() if places else ():
        with suppress(UnreadableRecord):
            records[key, seq] = journal.to_record("", entry, seq)
    return records


def _answer_seqs(end: r.RunEnded) -> Sequence[int]:
    return [end.output_seq] if end.output_seq else end.text_seqs


def _part_of_answer(record: r.Record) -> str:
    match record:
        case r.OutputAccepted():
            return as_text(record.output.value)
        case r.ModelReplied():
            return record.message.text
    return record.text if isinstance(record, r.AnswerRewritten) else ""


def _text(records: _Records, key: int, said: Said) -> str:
    if isinstance(record := records[key, said.seq], r.RunEnded):
        texts = ["".join([_part_of_answer(records[key, seq]) for seq in _answer_seqs(record)])]
    else:
        texts = indexing.messages_in(record)[said.number]
    text = indexing.covered(texts)
    if hashes_of(indexing.terms_of(texts)) == said.hashes:
        return text
    # The record is as it was sent, and a guard has taken words out since. The index has only those it left.
    words = [word if has_all(said.hashes, indexing.terms_of([word])) else _GAP for word in text.split()]
    return re.sub(f"{_GAP}( {_GAP})+", _GAP, " ".join(words))


def _around(text: str, terms: Sequence[str]) -> str:
    """Return one line that starts a little before the first word that was searched for."""
    text, wanted = " ".join(text.split()), set(terms) - STOP_WORDS or set(terms)
    if len(text) <= MAX_EXCERPT_CHARACTERS:
        return text
    hits = (x.start() for x in _WORD.finditer(text) if not wanted.isdisjoint(indexing.terms_of([x[0]])))
    if (at := next(hits, 0)) > _CHARACTERS_BEFORE:
        start = at - _CHARACTERS_BEFORE
        text = _GAP + text[text.find(" ", start, at) + 1 or start :]
    if len(text) <= MAX_EXCERPT_CHARACTERS:
        return text
    end = text.rfind(" ", MAX_EXCERPT_CHARACTERS - _CHARACTERS_BEFORE, MAX_EXCERPT_CHARACTERS)
    return text[: end if end > 0 else MAX_EXCERPT_CHARACTERS - 1] + _GAP
