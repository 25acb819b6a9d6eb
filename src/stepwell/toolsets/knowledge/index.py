"""Keeps a folder's passages in a private store, in step with its files. Every method blocks."""

import asyncio
import threading
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from stepwell.errors import UsageError
from stepwell.kernel.format.memory import Memory
from stepwell.kernel.format.values import clean
from stepwell.stores.protocol import Batch
from stepwell.stores.sqlite.store import SqliteStore
from stepwell.toolsets import folders
from stepwell.toolsets.knowledge.splitting import SUFFIXES, Passage, split
from stepwell.toolsets.text import decode

MAX_FILES = 20_000
MAX_DOCUMENT_BYTES = 5_000_000
MAX_FOLDER_BYTES = 50_000_000
MAX_PASSAGES = 200_000
_SCOPE = "knowledge"
_REMEDY = "Give a smaller folder, or a retriever function of your own."
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".ico")
# A passage's key is a binary number written in brackets. The store searches keys too, so a key must hold no
# word or digit that a query could match.
_BITS_TO_BRACKETS = str.maketrans("01", "()")


class _Listing(NamedTuple):
    root: Path
    paths: dict[str, Path]


class _Document(NamedTuple):
    version: folders.Version | None
    keys: tuple[str, ...] = ()
    problem: str = ""


class FolderIndex:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._store = SqliteStore.in_memory()
        self._listed: _Listing | None = None
        self._indexed: _Listing | None = None
        self._documents: dict[str, _Document] = {}
        self._passages: dict[str, Passage] = {}
        self._numbers = count()
        self._listing_warnings, self._reading_warnings = folders.Warnings(), folders.Warnings()

    def list_files(self) -> None:
        """Notes which files the folder holds now.

        This reads no document and takes no lock, so a run that never searches never waits for the index.
        """
        root, problems = folders.real_folder(self._folder, "documents"), list[str]()
        files = dict(islice(folders.walk(root, problems), MAX_FILES + 1))
        if len(files) > MAX_FILES:
            raise UsageError(f"{self._folder} holds more than {MAX_FILES:,} files. {_REMEDY}")
        paths = {name: path for name, path in files.items() if name.lower().endswith(SUFFIXES)}
        total_bytes = 0
        for path in paths.values():
            with suppress(OSError):  # The error is reported when the file is read.
                size_bytes = path.stat().st_size
                total_bytes += size_bytes if size_bytes <= MAX_DOCUMENT_BYTES else 0
        if total_bytes > MAX_FOLDER_BYTES:
            raise UsageError(f"{self._folder} holds more than {MAX_FOLDER_BYTES:,} bytes of text. {_REMEDY}")
        kinds = ", ".join(SUFFIXES)
        if others := [name for name in files if name not in paths and not name.lower().endswith(_PICTURES)]:
            problems.append(
                f"{self._folder} holds files that are not searched, such as {others[0]} ({len(others)} in "
                f"all). To have them searched, save them as one of {kinds}."
            )
        if not paths:
            problems.append(f"{self._folder} holds no documents. Add files that end in one of {kinds}.")
        self._listing_warnings.report(problems)
        self._listed = _Listing(root, paths)

    def search(self, query: str, limit: int) -> tuple[list[Passage], int]:
        """Returns the best passages, and the number of documents that could not be read."""
        with self._lock:
            return asyncio.run(self._search(query, limit))

    async def _search(self, query: str, limit: int) -> tuple[list[Passage], int]:
        if (listing := self._listed) and listing is not self._indexed:
            for name in self._documents.keys() - listing.paths.keys():
                await self._remove(name)
            for name, path in listing.paths.items():
                await self._update(listing.root, name, path)
            self._reading_warnings.report(each.problem for each in self._documents.values() if each.problem)
            self._indexed = listing
        found = await self._store.search_memories(_SCOPE, query, limit)
        set_aside = sum(bool(document.problem) for document in self._documents.values())
        return [self._passages[memory.name] for memory in found], set_aside

    async def _update(self, root: Path, name: str, path: Path) -> None:
        known, version = self._documents.get(name, _Document(None)), None
        try:
            version, data = folders.read_if_changed(root, path, known.version, MAX_DOCUMENT_BYTES)
            if data is None:
                self._documents[name] = known._replace(version=version)
                return
            await self._remove(name)
            room = MAX_PASSAGES - len(self._passages)
            passages = list(islice(split(clean(name), decode(data, str(path))), room + 1))
            if len(passages) > room:
                version = None  # With no version the file is read again next time, when there may be room.
                raise UsageError(f"{path} would take the folder past {MAX_PASSAGES:,} passages. {_REMEDY}")
        except UsageError as error:
            await self._remove(name)
            self._documents[name] = _Document(version, problem=f"A document is set aside. {error}")
            return
        keyed = {f"{next(self._numbers):b}".translate(_BITS_TO_BRACKETS): passage for passage in passages}
        title = clean(name).rpartition(".")[0]
        memories = [Memory(_SCOPE, key, f"{title}\n{p.heading}\n{p.text}") for key, p in keyed.items()]
        await self._store.commit(Batch(remembered=memories))
        self._passages.update(keyed)
        self._documents[name] = _Document(version, tuple(keyed))

    async def _remove(self, name: str) -> None:
        if keys := self._documents.pop(name, _Document(None)).keys:
            await self._store.commit(Batch(forgotten=[(_SCOPE, key) for key in keys]))
        for key in keys:
            del self._passages[key]
