"""Whole threads and stores on their way out of a store, into one, or through a check."""

import logging
import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterable

from stepwell.errors import ThreadBusy, UnreadableRecord, UsageError
from stepwell.kernel.memory import DEMOTED, Memory
from stepwell.kernel.validation import check_id
from stepwell.runtime import archive, journal, lookup, mailbox, verify
from stepwell.stores.protocol import Batch, Conflict, Dump, Mail, Store, ThreadFilter

log = logging.getLogger("stepwell")
Lines = str | Iterable[str | bytes] | AsyncIterable[str | bytes]
_MEMORIES_AT_ONCE = 500


async def _trees(store: Store, threads: tuple[str, ...]) -> AsyncIterator[list[str]]:
    """These, or all, each with the threads below it."""
    if threads:
        below = {child for top in threads for child in (await lookup.with_children(store, [top]))[1:]}
        tops = [thread for thread in dict.fromkeys(threads) if thread not in below]
    else:
        parents = {info.id: info.parent for info in await store.threads(ThreadFilter(), None, sys.maxsize)}
        tops = [thread for thread in reversed(parents) if parents[thread] not in parents]
    for top in tops:
        yield await lookup.with_children(store, [top])


async def _dumps(store: Store, tree: list[str], is_named: bool, damage: list[str]) -> AsyncIterator[Dump]:
    """A damaged thread is noted, and holds up no other."""
    for thread in tree:
        try:
            dump = await store.dump(thread)
        except UnreadableRecord as error:
            damage.append(str(error))
            continue
        if dump:
            yield dump
        elif is_named:
            raise lookup.no_thread(thread)


async def _memories(store: Store, damage: list[str]) -> AsyncIterator[Memory]:
    """Of every scope, less the demoted copies, which travel with their threads."""
    for scope in await store.scopes(None, sys.maxsize):
        after = None
        try:
            while page := await store.memories(scope, None, after, _MEMORIES_AT_ONCE):
                after = page[-1].name
                for memory in page:
                    if memory.kind != DEMOTED:
                        yield memory
        except UnreadableRecord as error:
            damage.append(str(error))


async def check(store: Store, threads: tuple[str, ...]) -> list[str]:
    await store.require()
    if not threads and (damage := await store.check()):
        return damage  # What is read from such a file proves nothing.
    found: list[str] = []
    async for tree in _trees(store, threads):
        async for dump in _dumps(store, tree, bool(threads), found):
            found += verify.problems(dump)
    return found


async def export(store: Store, threads: tuple[str, ...], move: bool) -> AsyncIterator[str]:
    if move and threads:
        raise UsageError("Only a whole store can be moved. Name no thread, or export without moving.")
    await store.require()
    if move:
        await _retire(store)
    writer = archive.Writer()
    damage: list[str] = []
    if not threads:
        yield writer.start()
        # Memories first, since a worker on the target may run a thread as soon as it is in.
        async for memory in _memories(store, damage):
            yield writer.memory(memory)
    async for tree in _trees(store, threads):
        known = len(damage)
        dumps = [dump async for dump in _dumps(store, tree, bool(threads), damage)]
        damage += filter(None, map(_damage, dumps))
        if len(damage) == known:
            for line in writer.tree(dumps):
                yield line
    if not threads:
        yield writer.end(damage)
    if damage:
        raise UnreadableRecord(_lacks(damage))


def _damage(dump: Dump) -> str | None:
    try:
        for seq, entry in enumerate(dump.entries, 1):
            journal.to_record(dump.info.id, entry, seq)
        mailbox.read(dump.info.id, [Mail(0, body) for body in dump.mail])
    except UnreadableRecord as error:
        return str(error)
    return None


def _lacks(damage: list[str]) -> str:
    return (
        f"The export lacks {len(damage)} damaged thread(s) or scope(s), and the rest of each such thread's "
        f"tree. {' '.join(damage[:10])}"
    )


async def _retire(store: Store) -> None:
    """Only if all of it can be imported, or its threads could run in neither store."""
    found = await check(store, ())
    async for _ in _memories(store, found):
        pass
    if found:
        raise UnreadableRecord(
            f"The store has {len(found)} problem(s), and was left as it is. Restore or delete what is "
            f"damaged, then move it. {' '.join(found[:10])}"
        )
    try:
        await store.retire()
    except Conflict as error:
        raise ThreadBusy(
            f"The store cannot be moved while {error}. Stop its workers and servers first, then move it."
        ) from None


async def require_in_service(store: Store) -> None:
    """A store that was moved refuses even an empty batch, and says why."""
    await store.commit(Batch(sync=False))


async def import_(store: Store, lines: Lines) -> list[str]:
    """Each tree goes in whole or not at all. What is here already is passed over, so this can be repeated."""
    reader = archive.Reader()
    imported: list[str] = []
    memories: list[Memory] = []
    async for line in _each(lines):
        part = reader.read(line)
        if isinstance(part, Memory):
            memories += [part] if await _is_news(store, part) else []
        if memories and (len(memories) == _MEMORIES_AT_ONCE or not isinstance(part, Memory)):
            await store.commit(Batch(remembered=memories))
            memories = []
        if isinstance(part, list):
            await _load(store, part, reader.in_store)
            imported += [dump.info.id for dump in part]
    reader.close()
    if reader.is_empty:
        raise UsageError("The export holds no thread. Export it again.")
    if reader.damaged:
        log.warning("%s", _lacks(reader.damaged))
    return imported


async def _each(lines: Lines) -> AsyncIterator[str | bytes]:
    if isinstance(lines, AsyncIterable):
        async for line in lines:
            yield line
    elif isinstance(lines, Iterable):
        for line in lines.splitlines() if isinstance(lines, str | bytes) else lines:
            yield line
    else:
        raise UsageError(f"{lines!r:.80} is not an export. Give its text, its lines, or an open file.")


async def _is_news(store: Store, memory: Memory) -> bool:
    check_id("A memory's scope", memory.scope)
    check_id("A memory's name", memory.name)
    here = await store.memory(memory.scope, memory.name)
    return here is None or here.at < memory.at


async def _load(store: Store, tree: list[Dump], of_a_store: bool) -> None:
    for dump in tree:
        check_id("A thread's id", dump.info.id)
        if found := verify.problems(dump):
            raise UnreadableRecord(f"The export cannot be imported. {found[0]}")
    top = tree[0].info
    if top.parent and not of_a_store and not await store.view(top.parent):
        raise UsageError(
            f"Cannot import thread {top.id!r} without its parent. Export its whole tree, {top.root!r}."
        )
    try:
        if absent := [dump for dump in tree if not await _is_here(store, dump, of_a_store)]:
            await store.load(*absent)
    except Conflict as error:
        raise UsageError(f"Cannot import: {error} in this store. Delete it first, or use another.") from None


async def _is_here(store: Store, dump: Dump, may_have_gone_on: bool) -> bool:
    """Between an import that was interrupted and the next, workers may have run what the first brought."""
    here = await store.dump(dump.info.id)
    if here is None or (here.nonce, here.entries[: len(dump.entries)]) != (dump.nonce, dump.entries):
        return False
    has_grown = len(here.entries) > len(dump.entries)
    if not has_grown and here.mail == dump.mail:
        return True
    # An older copy that went its own way would lack the requests and decisions in this one's mail.
    closed = {row.item.id: row.closed for row in here.pending}
    if (
        may_have_gone_on
        and (has_grown or here.mail[: len(dump.mail)] == dump.mail)
        and {run.id for run in dump.runs} <= {run.id for run in here.runs}
        and all(row.closed in (None, closed.get(row.item.id)) for row in dump.pending)
    ):
        log.warning("Thread %r has gone on here since the export, and was left as it is.", dump.info.id)
        return True
    return False
