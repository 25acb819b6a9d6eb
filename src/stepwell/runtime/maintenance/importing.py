"""Imports an export into a store.

If the export is a backup, its runs are told that the originals may have advanced since it was made. Its
grants stay out, since any of them may have been revoked, and its schedules are paused for the same reason.
"""

import logging
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field

from msgspec.structs import replace

from stepwell.errors import UnreadableRecord, UsageError
from stepwell.kernel.features.backups.feature import with_caution
from stepwell.kernel.format.codec import decode
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.memory import Memory
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.kernel.inputs import MailItem, Restored
from stepwell.runtime.drive import mailbox
from stepwell.runtime.maintenance import export_format, exporting, verify, workspaces
from stepwell.runtime.maintenance.export_format import OwnedMemory
from stepwell.runtime.maintenance.tree_check import TreeCheck
from stepwell.runtime.schedules import times
from stepwell.runtime.schedules.verbs import PAUSED_BY_RESTORE
from stepwell.stores.protocol import Batch, Conflict, Dump, Rescheduled, Rescheduling, Schedule, Store

log = logging.getLogger("stepwell")
Lines = str | Iterable[str | bytes] | AsyncIterable[str | bytes]
_MEMORIES_AT_ONCE = 500
FRESH_MOVE_SECONDS = 3600
"""An export for a move that is older than this may well have been imported and run somewhere already."""


@dataclass
class Imported:
    threads: list[str] = field(default_factory=list)
    will_ask: list[str] = field(default_factory=list)
    """The ids of the runs that will now ask before any call with effects. Children's runs are not listed."""


async def import_(store: Store, lines: Lines, moved: bool | None) -> Imported:
    """Import each tree whole or not at all. What is here already is skipped, so this can be repeated."""
    check_value("moved", moved, bool | None)
    async with aclosing(workspaces.ImportedContents(store)) as contents:
        return await _import(store, lines, moved, contents)


async def _import(
    store: Store, lines: Lines, moved: bool | None, contents: workspaces.ImportedContents
) -> Imported:
    reader, done = export_format.Reader(), Imported()
    memories: list[OwnedMemory] = []
    lacks_owners = False
    refused: list[str] = []
    grants_left_out = schedules_paused = 0
    began_at = store.clock.now()
    async for line in _each(lines):
        part = reader.read(line)
        if moved is None and reader.is_moved and began_at - reader.moved_at > FRESH_MOVE_SECONDS:
            raise UsageError(
                "This export was made for a move, but not in the last hour. If its runs have gone on in "
                "another store since, import it with --backup (`moved=False`), so that they ask before they "
                "act. If not, use --moved (`moved=True`)."
            )
        if isinstance(part, OwnedMemory):
            memories += [part] if await _is_newer(store, part.memory) else []
            lacks_owners |= bool(part.memory.thread and not part.owner)
        if memories and (len(memories) == _MEMORIES_AT_ONCE or not isinstance(part, OwnedMemory)):
            owners = {(x.memory.scope, x.memory.name): x.owner for x in memories if x.owner}
            await store.commit(Batch(remembered=[x.memory for x in memories], memory_owners=owners))
            memories = []
        is_backup = not (reader.is_moved if moved is None else moved)
        match part:
            case Grant() if is_backup:
                grants_left_out += 1
            case Grant():
                await store.commit(Batch(granted=[part]))
            case export_format.Calls():
                await store.owners.restore_calls(part.rows)
            case export_format.Accounts():
                await store.owners.restore(part.rows)
            case Schedule():
                schedules_paused += await _add_schedule(store, part, is_backup=is_backup)
            case bytes():
                await contents.add(part)
        if not isinstance(part, list):
            continue
        await contents.flush()
        if problems := _check_and_repair(part):
            refused.append(problems[0])  # One bad tree must not stop the restore of those after it.
            continue
        if is_backup:
            grants_left_out += sum(len(dump.grants) for dump in part)
            part = [replace(dump, grants=[]) for dump in part]
        done.will_ask += await _load(store, part, in_store_export=reader.in_store, is_backup=is_backup)
        done.threads += [dump.info.id for dump in part]
    reader.close()
    if reader.is_empty:
        raise UsageError("The export holds no thread. Export it again.")
    await store.prepare()  # The export of an empty store must restore to an empty store, and not to none.
    if lacks_owners:  # An export of format 1 names only their threads, which come after them.
        await store.fill_in_memory_owners()
    if grants_left_out:
        log.warning("%d grant(s) were not imported, since only a move brings them.", grants_left_out)
    if schedules_paused:
        log.warning(
            "%d schedule(s) are paused, since they may have been deleted after the backup. Resume those that "
            "you want, or declare them again.",
            schedules_paused,
        )
    if reader.damaged:
        log.warning("%s", exporting.describe_omissions(reader.damaged))
    if refused:
        raise UnreadableRecord(
            f"{len(refused)} damaged tree(s) of the export cannot be imported. Its {len(done.threads)} other "
            f"thread(s) are in. {' '.join(refused[:10])}"
        )
    return done


async def _each(lines: Lines) -> AsyncIterator[str | bytes]:
    if isinstance(lines, AsyncIterable):
        async for line in lines:
            yield line
    elif isinstance(lines, Iterable):
        for line in lines.splitlines() if isinstance(lines, str | bytes) else lines:
            yield line
    else:
        raise UsageError(f"{lines!r:.80} is not an export. Give its text, its lines, or an open file.")


async def _is_newer(store: Store, memory: Memory) -> bool:
    check_id("A memory's scope", memory.scope)
    check_id("A memory's name", memory.name)
    here = await store.memory(memory.scope, memory.name)
    return here is None or here.at < memory.at


async def _add_schedule(store: Store, schedule: Schedule, *, is_backup: bool) -> bool:
    """Return whether this paused it. One that is here already stays, since it knows which ticks have run."""
    check_id("A schedule's name", schedule.name)
    times.check(schedule.cron, schedule.timezone, schedule.every)
    if pauses := is_backup and not schedule.is_paused:
        schedule = replace(schedule, is_paused=True, error=PAUSED_BY_RESTORE, retry_at=None)
    try:
        await store.commit(Batch(rescheduled=Rescheduling(None, schedule)))
    except Rescheduled:
        return False
    return pauses


def _check_and_repair(tree: list[Dump]) -> list[str]:
    """Add mail that repairs the tree's mismatches, and return the problems that mail cannot repair."""
    tree_check, by_id = TreeCheck(), {dump.info.id: dump for dump in tree}
    for dump in tree:
        check_id("A thread's id", dump.info.id)
        if found := verify.problems(dump, tree_check):
            return found
    mismatches = list(tree_check.mismatches())
    for mismatch in mismatches:
        _add_mail(by_id[mismatch.thread], mismatch.repair)
    if mismatches:
        log.warning(
            "The threads of the tree of %r disagree in %d place(s), as when they were exported at different "
            "moments. It is mended so that it can go on, but a child that cannot will fail. %s",
            tree[0].info.id,
            len(mismatches),
            mismatches[0].problem,
        )
    return []


def _add_mail(dump: Dump, item: MailItem) -> None:
    dump.mail.append(mailbox.letter(dump.info.id, item)[1])


async def _load(store: Store, tree: list[Dump], *, in_store_export: bool, is_backup: bool) -> list[str]:
    """Load the tree, and return the runs of its top thread that will now ask before calls with effects."""
    top = tree[0]
    if top.info.parent and not in_store_export and not await store.view(top.info.parent):
        raise UsageError(
            f"Cannot import thread {top.info.id!r} without its parent. "
            f"Export its whole tree, {top.info.root!r}."
        )
    if not (absent := [dump for dump in tree if not await _is_imported(store, dump, in_store_export)]):
        return []
    now = store.clock.now()
    must_ask = is_backup and any(_may_have_advanced(dump, now) for dump in tree)
    for dump in absent if must_ask else ():
        if dump.mail or dump.standing.status in ("running", "waiting"):
            told = [x.item.id for x in dump.pending if x.closed is None and x.item.kind != "question"]
            _add_mail(dump, Restored(tuple(told)))
            dump.pending = [x if x.closed else replace(x, item=with_caution(x.item)) for x in dump.pending]
    for dump in absent if is_backup else ():
        dump.salt = store.clock.token()[:6]
    try:
        await store.load(*absent)
    except Conflict as error:
        raise UsageError(f"Cannot import: {error} in this store. Delete it first, or use another.") from None
    return [run.id for run in top.runs if must_ask and run.status in ("queued", "running", "waiting")]


def _may_have_advanced(dump: Dump, now: float) -> bool:
    """Return whether the original thread may have advanced since the export.

    The only unfinished thread that cannot have is one that waits for nothing but a time that is still to
    come.
    """
    details = dump.standing
    is_due = details.status == "waiting" and details.wake_at is not None and details.wake_at <= now
    awaits_input = bool(details.events) or any(row.closed is None for row in dump.pending)
    return bool(dump.mail) or details.status == "running" or is_due or awaits_input


async def _is_imported(store: Store, dump: Dump, may_have_advanced: bool) -> bool:
    """Return whether the store has this thread already.

    With `may_have_advanced`, a copy that has run further counts too. Between an interrupted import and the
    next one, workers may have run what the first one brought.
    """
    here = await store.dump(dump.info.id)
    if here is None or (here.nonce, here.entries[: len(dump.entries)]) != (dump.nonce, dump.entries):
        return False
    has_grown, mail_here, mail = len(here.entries) > len(dump.entries), _sent_mail(here), _sent_mail(dump)
    if not has_grown and mail_here == mail:
        return True
    # An older copy that diverged would lack the requests and decisions that are in this dump's mail.
    closed = {row.item.id: row.closed for row in here.pending}
    if (
        may_have_advanced
        and (has_grown or mail_here[: len(mail)] == mail)
        and {run.id for run in dump.runs} <= {run.id for run in here.runs}
        and all(row.closed in (None, closed.get(row.item.id)) for row in dump.pending)
    ):
        log.warning("Thread %r has gone on here since the export, and was left as it is.", dump.info.id)
        return True
    return False


def _sent_mail(dump: Dump) -> list[bytes]:
    """Return the thread's mail without any `Restored` item, which an earlier import may have added."""
    return [body for body in dump.mail if not isinstance(decode(body, MailItem), Restored)]
