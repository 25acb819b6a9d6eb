"""Lends the folders of the cache to calls, across processes and kills.

The threads of a tree share a pool. Beside each folder is a token, `NAME.idle` or `NAME.busy-THREAD`, and
whoever renames that has the folder. A thread makes one such call at a time. So a folder that is still busy in
its name belongs to a process that died or froze, and is thrown away, where that process's commands can do no
harm.
"""

import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from threading import Lock

import msgspec

from stepwell.cache import pool_directory, workspaces_directory
from stepwell.kernel.format.values import digest
from stepwell.stores.protocol import Store
from stepwell.workspace.folders import trash
from stepwell.workspace.folders.folder import Folder
from stepwell.workspace.folders.watching import MAX_WATCHES

MAX_IDLE_POOLS = 64
MAX_IDLE_SECONDS = 86_400
_MAX_REMEMBERED = 16
_IDLE = ".idle"
_LABEL = "label.json"
_remembered: OrderedDict[Path, Folder] = OrderedDict()
"""The idle folders that this process has used. Any other must be read whole before it can be trusted."""
_lock = Lock()


class Label(msgspec.Struct):
    """Names a thread that uses a pool, so that a worker can tell when another machine has deleted it."""

    store: str
    thread: str
    nonce: str
    tree: str


def name_of(store: Store) -> str:
    return digest(str(place).encode(errors="replace").hex()) if (place := store.path or store.url) else ""


class Loan:
    def __init__(self, token: Path) -> None:
        self._token, place = token, token.with_suffix("")
        with _lock:
            self.folder = _remembered.pop(place) if place in _remembered else Folder(place)

    def give_back(self) -> bool:
        """False if the folder was taken away meanwhile. Then nothing that was read from it can be trusted."""
        with _lock:
            try:
                self._token.rename(self._token.with_suffix(_IDLE))
            except OSError:
                self.folder.watcher.close()
                return False
            _remembered[self.folder.place] = self.folder
            while (
                len(_remembered) > _MAX_REMEMBERED
                or sum(len(x.watcher) for x in _remembered.values()) > MAX_WATCHES
            ):
                _remembered.popitem(last=False)[1].watcher.close()
        return True

    def discard(self) -> None:
        _discard(self._token)
        trash.empty_soon()


def _discard(token: Path) -> None:
    with suppress(OSError):
        token.unlink()
        trash.throw_away(token.with_suffix(""))


def borrow(label: Label, version: str) -> Loan:
    """A folder that holds the version already is preferred."""
    pool, busy = pool_directory(label.tree), f".busy-{pool_directory(label.nonce).name}"
    workspaces_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    pool.mkdir(exist_ok=True)
    tokens = sorted(pool.iterdir())
    for orphan in (token for token in tokens if token.suffix == busy):
        _discard(orphan)

    def differs(token: Path) -> bool:
        known = _remembered.get(token.with_suffix(""))
        return known is None or known.version != version

    for token in sorted((token for token in tokens if token.suffix == _IDLE), key=differs):
        with suppress(FileNotFoundError):
            loan = Loan(token.rename(token.with_suffix(busy)))
            if loan.folder.path.is_dir():
                return loan
            loan.discard()
    (pool / _LABEL).write_bytes(msgspec.json.encode(label))
    token = pool / f"{time.time_ns():x}{secrets.token_hex(4)}{busy}"
    token.touch()
    loan = Loan(token)
    loan.folder.path.mkdir(parents=True)
    sweep()
    return loan


def labels_of(store: Store) -> list[Label]:
    """Several stores may share the cache. Those in memory have no name, so their pools go only by age."""
    found = []
    for file in workspaces_directory().glob(f"*/{_LABEL}"):
        with suppress(OSError, msgspec.DecodeError):
            found.append(msgspec.json.decode(file.read_bytes(), type=Label))
    return [label for label in found if label.store and label.store == name_of(store)]


def sweep() -> None:
    """A pool's time changes with each loan."""
    with suppress(OSError):
        pools = [(x.stat().st_mtime, x) for x in workspaces_directory().iterdir() if x.name != "trash"]
        for number, (used_at, pool) in enumerate(sorted(pools, reverse=True)):
            is_surplus = number >= MAX_IDLE_POOLS and not any(pool.glob("*.busy-*"))
            if is_surplus or used_at < time.time() - MAX_IDLE_SECONDS:
                trash.throw_away(pool)
    trash.empty_soon()


def forget(tree: str) -> None:
    """Remove the folders of a tree that has been deleted."""
    trash.throw_away(pool_directory(tree))
    trash.empty()
