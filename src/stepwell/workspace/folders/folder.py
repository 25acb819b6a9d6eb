"""A folder in the cache: finding out what it holds, and making it hold a version."""

import asyncio
import math
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from stepwell.workspace.bounds import Bounds
from stepwell.workspace.folders import reading, trash
from stepwell.workspace.folders.watching import Watcher
from stepwell.workspace.versions import trees
from stepwell.workspace.versions.repository import Packer, Repository, Work
from stepwell.workspace.versions.trees import REBUILT, Changes, Entry, Tree, is_folder

NOBODY = 65534
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
"""Under root, commands run as `NOBODY`, who is therefore given the files."""
Stamp = tuple[int, ...]
_OUT_OF_DATE = Entry("file")
"""No file of a version equals it, since each has a mode."""


def _stamp(found: os.stat_result) -> Stamp:
    """A program can put back a file's `mtime`, but not its `ctime`."""
    return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino, found.st_mode


class Folder:
    """Nothing else may change it while one of its methods runs."""

    def __init__(self, place: Path) -> None:
        self.place, self.path, self.scratch = place, place / "files", place / "tmp"
        self.entries: dict[str, Entry] = {}
        """What it held when it was last looked at."""
        self.version = ""
        """The version that `entries` is known to be, apart from any folders that were lost."""
        self.watcher = Watcher()
        self._stamps: dict[str, Stamp] = {}
        self._hard_links: set[str] = set()
        self._is_surveyed, self._racy_since = False, math.inf

    def _place(self, path: str) -> str:
        return f"{self.path}/{path}"

    def hand_over(self) -> None:
        """A call is about to work in it.

        A stamp as new as this moment could stay the same through a change.
        """
        if self.scratch.exists():
            trash.remove(self.scratch)
        self.scratch.mkdir()
        if IS_ROOT:
            os.chown(self.scratch, NOBODY, NOBODY)
        self._racy_since = self.scratch.stat().st_ctime_ns

    def survey(self, rebuilt: Collection[str], bounds: Bounds | None, packer: Packer | None) -> Work[Changes]:
        """Find what has changed since the last look. With a packer, that gets the new pieces."""
        touched = self.watcher.touched()
        is_whole = touched is None or "" in touched or not self._is_surveyed
        tops = [""] if touched is None or is_whole else self._outermost(touched)
        self._is_surveyed, seen, changes = False, set(), Changes()
        paths = size = 0
        for path, found in self._walk(tops, rebuilt):
            seen.add(path)
            old = self.entries.get(path)
            if self._is_as_it_was(path, found):
                continue
            if bounds:  # This stops a runaway early. The whole tree is checked when it is committed.
                bounds.check_file(path, found.st_size)
                bounds.check_tree(
                    paths := paths + 1, size := size + found.st_size * stat.S_ISREG(found.st_mode)
                )
            if self._can_be_rebuilt(path, found, rebuilt):
                new: Entry | None = REBUILT
            else:
                new = yield from reading.entry_at(self._place(path), self._note(path, found), packer, old)
            if new is None:
                Path(self._place(path)).unlink()
            if new != old:
                changes[path] = new
        changes |= dict.fromkeys(self._below(tops) - seen)
        self._take(changes)
        self._is_surveyed, self._racy_since = True, math.inf
        return changes

    def _take(self, changes: Changes) -> None:
        trees.change(self.entries, changes)
        for path in (path for path, entry in changes.items() if entry is None):
            self._stamps.pop(path, None)
        self.version = "" if changes else self.version

    def _outermost(self, touched: set[str]) -> list[str]:
        """A folder that was touched is walked whole.

        A watch may also be left from a folder that has moved.
        """
        return [
            path
            for path in touched
            if all(x not in touched and is_folder(self.entries.get(x)) for x in trees.parents(path))
        ]

    def _below(self, tops: list[str]) -> set[str]:
        """The paths that were known at these tops, and below them."""
        if tops == [""]:
            return set(self.entries)
        known = {top for top in tops if top in self.entries}
        folders = tuple(f"{top}/" for top in known if is_folder(self.entries[top]))
        return known | {path for path in (self.entries if folders else ()) if path.startswith(folders)}

    def _can_be_rebuilt(self, path: str, found: os.stat_result, rebuilt: Collection[str]) -> bool:
        is_named = stat.S_ISDIR(found.st_mode) and path.rpartition("/")[2] in rebuilt
        return is_named and not is_folder(self.entries.get(path))

    def _is_as_it_was(self, path: str, found: os.stat_result) -> bool:
        return self._stamps.get(path) == _stamp(found) and found.st_ctime_ns < self._racy_since

    def _walk(self, tops: list[str], rebuilt: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
        """A folder is listed only after it has been yielded, and so made readable."""
        todo = list(tops)
        while todo:
            try:
                found = os.lstat(self._place(path := todo.pop()))
            except FileNotFoundError:
                continue
            if path:
                reading.check_path(path)
                yield path, found
            else:
                self._note(path, found)
            if stat.S_ISDIR(found.st_mode) and not self._can_be_rebuilt(path, found, rebuilt):
                prefix = f"{path}/" if path else ""
                todo += [prefix + name for name in os.listdir(self._place(path))]  # noqa: PTH208

    def _note(self, path: str, found: os.stat_result) -> os.stat_result:
        """Make a path usable by us and by commands, watch it, and remember its stamp."""
        place, is_link = self._place(path), stat.S_ISLNK(found.st_mode)
        if IS_ROOT and found.st_uid != NOBODY:
            os.lchown(place, NOBODY, NOBODY)
        if not is_link and stat.S_IMODE(found.st_mode) != reading.mode_of(found):
            Path(place).chmod(reading.mode_of(found))
        if not is_link:
            self.watcher.watch(path, place)
        if found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
            self._hard_links.add(path)
        self._stamps[path] = _stamp(found := os.lstat(place))
        return found

    async def check_out(self, tree: Tree, repository: Repository, rebuilt: Collection[str]) -> None:
        """Make it hold this tree, whatever an earlier call left in it."""
        await repository.pack(self.survey(rebuilt, None, None), Packer())
        self._part_hard_links()
        if self.version == tree.version:
            return
        changes = await asyncio.to_thread(self._clear_the_way, tree)
        files = [(path, entry) for path, entry in changes.items() if entry and entry.kind == "file"]
        async for pieces in repository.pieces(files):
            await asyncio.to_thread(self._append, pieces)
        await asyncio.to_thread(self._finish, changes)
        self.version = tree.version

    def _part_hard_links(self) -> None:
        """Have each written anew, or a command would do one thing here and another on the next machine."""
        linked, self._hard_links = self._hard_links, set()
        self._take(
            {x: _OUT_OF_DATE for x in linked if (entry := self.entries.get(x)) and entry.kind == "file"}
        )

    def _clear_the_way(self, tree: Tree) -> Changes:
        """Remove what differs, and make the folders, the links and the empty files that take its place."""
        changes = dict(sorted(trees.differences(self.entries, tree.entries).items()))
        for path in reversed(changes):
            old, place = self.entries.get(path), Path(self._place(path))
            if old == REBUILT or (is_folder(old) and not is_folder(changes[path])):
                trash.remove(place)
            elif old and not is_folder(old):
                place.unlink()
        for path, entry in changes.items():
            if entry is None or entry == REBUILT:
                changes[path] = None
            elif entry.kind == "link":
                os.symlink(entry.data, os.fsencode(self._place(path)))  # noqa: PTH211
            elif entry.kind == "file":  # It must be new, since a name in another case could be a link.
                os.close(os.open(self._place(path), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            elif not is_folder(self.entries.get(path)):
                Path(self._place(path)).mkdir()
        return changes

    def _append(self, pieces: list[tuple[str, bytes]]) -> None:
        for path, data in pieces:
            with open(self._place(path), "ab") as file:  # noqa: PTH123
                file.write(data)

    def _finish(self, changes: Changes) -> None:
        for path, entry in changes.items():
            if entry and entry.kind != "link":
                os.chmod(self._place(path), entry.mode & 0o777)  # noqa: PTH101
            if entry:
                self._note(path, os.lstat(self._place(path)))
        self._take(changes)
        self.watcher.touched()
