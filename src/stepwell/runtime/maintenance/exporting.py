"""Exporting and checking threads, or a whole store. Each reads the store as it was at one moment."""

import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import nullcontext, suppress
from typing import TypeVar

from stepwell.errors import NotFound, ThreadBusy, UnreadableRecord, UsageError
from stepwell.kernel.format.memory import DEMOTED, Memory
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.maintenance import export_format, verify, workspaces
from stepwell.runtime.maintenance.tree_check import TreeCheck
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import (
    Batch,
    Conflict,
    Dump,
    GrantFilter,
    Mail,
    Moment,
    Schedule,
    Store,
    ThreadFilter,
    require_undeleted,
)

T = TypeVar("T")
_MEMORIES_AT_ONCE = 500
_CALLS_AT_ONCE = 1000
_ACCOUNTS_AT_ONCE = 50
_HOW_TO_REPAIR = "To mend its tree, export it, delete it and import it."


async def _trees(moment: Moment, threads: tuple[str, ...]) -> list[list[str]]:
    """List the ids in the tree of each given thread, or in every tree. A parent precedes its children."""
    if threads:
        trees = [await lookup.with_children(moment, [top]) for top in dict.fromkeys(threads)]
        nested = {child for tree in trees for child in tree[1:]}
        return [tree for tree in trees if tree[0] not in nested]
    parents = {x.id: x.parent for x in reversed(await moment.threads(ThreadFilter(), None, sys.maxsize))}
    below: dict[str | None, list[str]] = {}
    for thread, parent in parents.items():
        below.setdefault(parent if parent in parents else None, []).append(thread)
    trees = [[top] for top in below.get(None, ())]
    for tree in trees:
        for thread in tree:
            tree += below.get(thread, ())
    return trees


async def _dumps(moment: Moment, tree: list[str], damage: list[str]) -> AsyncIterator[Dump]:
    """Yield the dump of each thread. A damaged thread is noted in `damage` and skipped."""
    for thread in tree:
        try:
            dump = await moment.dump(thread)
        except UnreadableRecord as error:
            damage.append(str(error))
            continue
        if dump is None:
            raise lookup.no_thread(thread)
        yield dump


async def _memories(moment: Moment, damage: list[str]) -> AsyncIterator[tuple[Memory, str | None]]:
    """Yield the memories of every scope, except the demoted copies, which travel with their threads."""
    for scope in await moment.scopes(None, sys.maxsize):
        after, owners = None, await moment.memory_owners(scope)
        try:
            while page := await moment.memories(scope, None, after, _MEMORIES_AT_ONCE):
                after = page[-1].name
                for memory in page:
                    if memory.kind != DEMOTED:
                        yield memory, owners.get(memory.name)
        except UnreadableRecord as error:
            damage.append(str(error))


async def _unless_damaged(rows: Awaitable[list[T]], what: str, damage: list[str]) -> list[T]:
    try:
        return await rows
    except UnreadableRecord as error:
        damage.append(f"One of the {what} is damaged: {error}.")
        return []


async def _lines_before_trees(
    moment: Moment, writer: export_format.Writer, damage: list[str]
) -> AsyncIterator[str]:
    """A worker on the target store may run a thread as soon as it is imported, and then needs these."""
    async for memory, owner in _memories(moment, damage):
        yield writer.memory(memory, owner)
    for grant in await moment.grants(GrantFilter(has_root=False)):
        yield writer.grant(grant)
    after = None
    while calls := await moment.calls(after, _CALLS_AT_ONCE):
        after = calls[-1]
        yield writer.calls(calls)
    accounts = await _unless_damaged(moment.accounts(), "budgets", damage)
    for at in range(0, len(accounts), _ACCOUNTS_AT_ONCE):
        yield writer.accounts(accounts[at : at + _ACCOUNTS_AT_ONCE])


async def check(store: Store, threads: tuple[str, ...]) -> list[str]:
    await store.require()
    if not threads and (damage := await store.check()):
        return damage  # Nothing that is read from a damaged file would prove anything.
    found: list[str] = []
    seen: set[bytes] = set()
    async with store.moment() as moment:
        for tree in await _trees(moment, threads):
            found += await _check_tree(store, moment, tree, seen, is_named=bool(threads))
        if not threads:
            async for _ in _memories(moment, found):
                pass
            await _unless_damaged(moment.accounts(), "budgets", found)
            await _unless_damaged(moment.schedules(), "schedules", found)
    return found


async def _check_tree(
    store: Store, moment: Moment, tree: list[str], seen: set[bytes], *, is_named: bool
) -> list[str]:
    found: list[str] = []
    tree_check, named, is_whole = TreeCheck(), dict[str, str](), False
    async for dump in _dumps(moment, tree, found):
        found += verify.problems(dump, tree_check)
        if not found:
            found += await _check_contents(store, dump, seen)
            named |= dict.fromkeys(workspaces.versions_named(dump), dump.info.id)
        is_whole |= dump.info.parent is None
        if dump.info.id == tree[0] and dump.info.parent and not is_named:
            found.append(f"Thread {tree[0]!r} is a child, and its parent {dump.info.parent!r} is missing.")
    lost = [name for name in named if bytes.fromhex(name) not in seen]  # Any of the tree may hold one.
    if lost and is_whole and not found and await store.view(tree[0]):
        found.append(
            f"Thread {named[lost[0]]!r} names the version {lost[0]:.16} of its files, which is not kept."
        )
    found = found or await workspaces.check_trees(store, {x: named[x] for x in named if x not in lost})
    # Mismatches count only if nothing is damaged, since a damaged thread would seem to disagree with all of
    # its relatives.
    return found or [f"{mismatch.problem} {_HOW_TO_REPAIR}" for mismatch in tree_check.mismatches()]


async def _check_contents(store: Store, dump: Dump, seen: set[bytes]) -> list[str]:
    try:
        async for _ in workspaces.contents(store, [dump], seen):
            pass
    except UnreadableRecord as error:
        return [str(error)] if await store.view(dump.info.id) else []
    return []


async def export(store: Store, threads: tuple[str, ...], move: bool) -> AsyncIterator[str]:
    if move and threads:
        raise UsageError("Only a whole store can be moved. Name no thread, or export without moving.")
    await store.require()
    if move:
        await _retire(store)
    writer = export_format.Writer()
    damage: list[str] = []
    tree: list[Dump] = []
    schedules: list[Schedule] = []
    seen: set[bytes] = set()
    async with store.moment() as moment:
        if not threads:
            yield writer.start(moved=move, now=store.clock.now())
            async for line in _lines_before_trees(moment, writer, damage):
                yield line
            schedules = await _unless_damaged(moment.schedules(), "schedules", damage)
        # Each tree is yielded one turn late, and the last one after the moment has closed. So a slow reader
        # of a single tree keeps no transaction open.
        for ids in await _trees(moment, threads):
            async for line in _lines(store, writer, tree, seen, damage, is_named=bool(threads)):
                yield line
            tree = await _undamaged_tree(moment, ids, damage)
            for dump in () if move else tree:  # The import of a backup draws another.
                dump.salt = ""
    async for line in _lines(store, writer, tree, seen, damage, is_named=bool(threads)):
        yield line
    for schedule in schedules:  # They come last, or a tick could make a thread that is yet to be imported.
        yield writer.schedule(schedule)
    if not threads:
        yield writer.end(damage)
    if damage:
        raise UnreadableRecord(describe_omissions(damage))


async def _lines(
    store: Store,
    writer: export_format.Writer,
    tree: list[Dump],
    seen: set[bytes],
    damage: list[str],
    *,
    is_named: bool,
) -> AsyncIterator[str]:
    """Contents never change, so they need not be read at the same moment as their threads."""
    try:
        async for body in workspaces.contents(store, tree, seen):
            yield writer.content(body)
    except UnreadableRecord as error:
        with nullcontext() if is_named else suppress(NotFound):  # A whole store can do without it.
            await require_undeleted(store, tree[0].info.id, tree[0].nonce)
            damage.append(str(error))
        return
    for line in writer.tree(tree):
        yield line


async def _undamaged_tree(moment: Moment, ids: list[str], damage: list[str]) -> list[Dump]:
    """Return the dumps of the whole tree, or an empty list if any of its threads is damaged."""
    known = len(damage)
    dumps = [dump async for dump in _dumps(moment, ids, damage)]
    damage += filter(None, map(_damage, dumps))
    return dumps if len(damage) == known else []


def _damage(dump: Dump) -> str | None:
    try:
        for seq, entry in enumerate(dump.entries, 1):
            journal.to_record(dump.info.id, entry, seq)
        mailbox.read(dump.info.id, [Mail(0, body) for body in dump.mail])
    except UnreadableRecord as error:
        return str(error)
    return None


def describe_omissions(damage: list[str]) -> str:
    return (
        f"The export lacks {len(damage)} damaged thread(s) or scope(s), and the rest of each such thread's "
        f"tree. {' '.join(damage[:10])}"
    )


async def _retire(store: Store) -> None:
    """Retire the store, but only if all of it can be imported. Otherwise a thread could run in neither."""
    if found := await check(store, ()):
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
    """Raise `StoreMoved` if the store was moved. Such a store refuses even an empty batch."""
    await store.commit(Batch(sync=False))
