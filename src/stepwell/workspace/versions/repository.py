"""Reads and writes trees and their files in a store."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Generator, Iterable
from threading import Lock
from typing import TypeVar

from stepwell.errors import StoreError
from stepwell.stores.protocol import Batch, Content, Deposit, Store, ThreadView, require_undeleted
from stepwell.workspace.versions import codec, trees
from stepwell.workspace.versions.trees import PIECE_BYTES, Changes, Entry, Tree

T = TypeVar("T")
Work = Generator[None, None, T]
"""Blocking work on a `Packer`. It yields whenever that is full, to have it emptied into the store."""
log = logging.getLogger("stepwell")
_BATCH_BYTES, _BATCH_CONTENTS = 4_000_000, 1000
_ON_THE_LOOP_BYTES = 100_000
_VERSION_WEIGHT, _LEAST_WEIGHT = 50, 2000
"""Reading one more version takes as long as decoding this many paths."""
_CACHED_PATHS, _CACHED_TREES = 500_000, 256


class Packer:
    """Gathers the pieces that are to be stored."""

    def __init__(self) -> None:
        self._contents: dict[bytes, Content] = {}
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= _BATCH_BYTES or len(self._contents) >= _BATCH_CONTENTS

    def add(self, data: bytes, stored: Collection[bytes] = ()) -> bytes:
        name = codec.name_of(codec.PIECE, data)
        if name not in stored and name not in self._contents:
            self._contents[name] = codec.pack_piece(name, data)
            self._size += len(data)
        return name

    def add_file(self, data: bytes, mode: int = 0o644) -> Entry:
        names = [self.add(data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES)]
        return Entry("file", mode, len(data), b"".join(names))

    def take(self) -> list[Content]:
        taken, self._contents, self._size = list(self._contents.values()), {}, 0
        return taken


class _RecentTrees:
    """A version's name is its hash, so these hold for any store."""

    def __init__(self) -> None:
        self._trees: OrderedDict[str, Tree] = OrderedDict()
        self._paths, self._lock = 0, Lock()

    def get(self, version: str) -> Tree | None:
        with self._lock:
            if tree := self._trees.get(version):
                self._trees.move_to_end(version)
            return tree

    def add(self, tree: Tree) -> Tree:
        with self._lock:
            if self._trees.setdefault(tree.version, tree) is tree:
                self._paths += len(tree.entries)
            while self._paths > _CACHED_PATHS or len(self._trees) > _CACHED_TREES:
                self._paths -= len(self._trees.popitem(last=False)[1].entries)
        return tree


recent = _RecentTrees()


async def off_the_loop(size: int, function: Callable[[], T]) -> T:
    """Handing small work to a thread would cost more than the work."""
    return function() if size < _ON_THE_LOOP_BYTES else await asyncio.to_thread(function)


def _advance(work: Work[T]) -> list[T]:
    try:
        next(work)
    except StopIteration as stop:
        return [stop.value]
    return []


class Repository:
    """`holder` is the nonce of the thread that keeps what is written.

    One that `is_patient` waits out a failure of the store, since the work of a call must not be lost to it.
    `read_from` is the thread whose files are read, if it may be deleted meanwhile.
    """

    def __init__(
        self, store: Store, holder: str = "", *, is_patient: bool = False, read_from: ThreadView | None = None
    ) -> None:
        self._store, self._holder, self._is_patient = store, holder, is_patient
        self.store_path, self._read_from = store.path, read_from

    async def _ask(self, request: Callable[[], Awaitable[T]]) -> T:
        seconds = 0.05
        while True:
            try:
                return await request()
            except StoreError as error:
                if not self._is_patient:
                    raise
                log.warning("A workspace waits for its store: %s", error)
                await asyncio.sleep(seconds := min(seconds * 2, 5))

    async def tree(self, version: str) -> Tree:
        chain, at, known = [], version, None
        while at and not (known := recent.get(at)):
            name = bytes.fromhex(at)
            body = (await self._bodies([name])).get(name)
            at, changes = await off_the_loop(len(body or b""), lambda: codec.unpack_version(name, body))  # noqa: B023
            chain.append(changes)
        if not chain:
            return known or trees.EMPTY
        count = sum(map(len, chain)) + len(known.entries if known else ())
        return recent.add(await off_the_loop(100 * count, lambda: _assemble(version, known, chain[::-1])))

    async def _bodies(self, names: Collection[bytes]) -> dict[bytes, bytes]:
        bodies = await self._ask(lambda: self._store.contents(names))
        if len(bodies) < len(names) and (view := self._read_from):
            await require_undeleted(self._store, view.info.id, view.nonce)
        return bodies

    async def pieces(self, files: Iterable[tuple[str, Entry]]) -> AsyncIterator[list[tuple[str, bytes]]]:
        """The pieces of these files in order, each with its file's path, a few megabytes at a time."""
        wanted: list[tuple[str, bytes]] = []
        size = 0
        for path, entry in files:
            for name in entry.pieces:
                wanted.append((path, name))
                size += min(entry.size, PIECE_BYTES)
                if size >= _BATCH_BYTES or len(wanted) >= _BATCH_CONTENTS:
                    yield await self._unpacked(wanted, size)
                    wanted, size = [], 0
        if wanted:
            yield await self._unpacked(wanted, size)

    async def _unpacked(self, wanted: list[tuple[str, bytes]], size: int) -> list[tuple[str, bytes]]:
        bodies = await self._bodies({name for _, name in wanted})
        return await off_the_loop(
            size, lambda: [(x, codec.unpack(name, bodies.get(name))) for x, name in wanted]
        )

    async def stream(self, entry: Entry) -> AsyncIterator[bytes]:
        async for batch in self.pieces([("", entry)]):
            for _, data in batch:
                yield data

    async def read(self, entry: Entry) -> bytes:
        return b"".join([data async for data in self.stream(entry)])

    async def pack(self, work: Work[T], packer: Packer) -> T:
        """Do the work on a thread, and store its pieces as it goes. The last of them go with `commit`."""
        while not (done := await asyncio.to_thread(_advance, work)):
            await self._deposit(packer.take())
        return done[0]

    async def commit(self, tree: Tree, changes: Changes, packer: Packer) -> Tree:
        """Store the version that these changes make. It counts for a thread only once a record names it."""
        changes = {path: entry for path, entry in changes.items() if tree.entries.get(path) != entry}
        if tree.version and not changes:
            return tree
        is_whole = not tree.version or tree.weight > max(len(tree.entries), _LEAST_WEIGHT)
        count = len(changes) + is_whole * len(tree.entries)
        new, version = await off_the_loop(100 * count, lambda: _derive(tree, changes, is_whole))
        await self._deposit([*packer.take(), version])
        return recent.add(new)

    async def _deposit(self, contents: list[Content]) -> None:
        """It is synced, so that no record can outlive the version that it names."""
        await self._ask(lambda: self._store.commit(Batch(deposit=Deposit(self._holder, contents))))


def size_after(tree: Tree, changes: Changes) -> int:
    gone = sum(old.size for path in changes if (old := tree.entries.get(path)))
    return tree.size - gone + sum(entry.size for entry in changes.values() if entry)


def _derive(tree: Tree, changes: Changes, is_whole: bool) -> tuple[Tree, Content]:
    entries = dict(tree.entries)
    trees.change(entries, changes)
    version = codec.pack_version("", dict(entries)) if is_whole else codec.pack_version(tree.version, changes)
    weight = 0 if is_whole else tree.weight + _VERSION_WEIGHT + len(changes)
    return Tree(version.name.hex(), entries, size_after(tree, changes), weight), version


def _assemble(version: str, start: Tree | None, chain: list[Changes]) -> Tree:
    entries = dict(start.entries if start else {})
    for changes in chain:
        trees.change(entries, changes)
    for path in entries:  # An import may bring any version, and these paths will be written to a disk.
        parent, _, name = path.rpartition("/")
        is_placed = trees.is_folder(entries.get(parent)) if parent else path == name
        if name in ("", ".", "..") or "\0" in name or not is_placed:
            raise codec.damaged(bytes.fromhex(version), f"not a tree, since it has the path {path!r:.80}")
    deltas = chain if start else chain[1:]
    weight = (start.weight if start else 0) + sum(_VERSION_WEIGHT + len(changes) for changes in deltas)
    return Tree(version, entries, sum(entry.size for entry in entries.values()), weight)
