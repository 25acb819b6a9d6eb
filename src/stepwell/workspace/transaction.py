"""One attempt at a call that uses the workspace.

It starts from the thread's version, and may store a new one. That counts only if the call's result is
recorded.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from posixpath import dirname
from typing import Any

from msgspec.structs import replace

from stepwell.api.context import Context
from stepwell.errors import StepwellError
from stepwell.kernel.format.results import ActionResult, Error, Outcome, RetryableError, Success
from stepwell.kernel.format.versions import FileChange, Versions
from stepwell.stores.protocol import Store
from stepwell.workspace.bounds import Bounds, OverLimit
from stepwell.workspace.folders import pool
from stepwell.workspace.folders.folder import Folder
from stepwell.workspace.versions.repository import Packer, Repository, size_after
from stepwell.workspace.versions.trees import REBUILT, Changes, Tree, is_folder


@dataclass(frozen=True)
class Settings:
    """What a `Workspace` says about its files."""

    source: Path | None = None
    include: tuple[str, ...] = ()
    rebuilt: Collection[str] = ()
    bounds: Bounds = Bounds()  # noqa: RUF009
    shell: Any = None
    """Its `Shell`, whose module imports this one."""
    relative_source: Path | None = None
    """The source as it was given, if that depends on the working folder."""
    working_folders: dict[str, Path] = field(default_factory=dict)
    """For each root thread that an editor has open, the folder that a relative source starts from."""
    is_untrusted: bool = False
    """Whether a command's output may hold what an outsider wrote."""

    def source_in(self, folder: Path | None) -> Path | None:
        return folder / self.relative_source if folder and self.relative_source else self.source


class RolledBack(StepwellError):
    """A call's changes to files were not kept, though it may have acted elsewhere."""


class Transaction:
    def __init__(self, store: Store, thread: str, nonce: str, versions: Versions, settings: Settings) -> None:
        self._label = pool.Label(pool.name_of(store), thread, nonce, versions.tree)
        self.repository = Repository(store, nonce, is_patient=True)
        self.settings, self._versions = settings, versions
        self._version, self.store_path = versions.current, store.path
        self.folder: Folder | None = None
        self.is_reusable: bool | None = None
        """Whether the folder is fit for another call after this one has raised, if the tool knows."""
        self._lost: list[str] = []
        self._dropped: Changes = {}

    async def tree(self) -> Tree:
        return await self.repository.tree(self._versions.current)

    async def commit(self, changes: Changes, packer: Packer) -> None:
        """Raises OverLimit. A tree that is over a limit already, as after a merge, may still shrink."""
        tree = await self.tree()
        added = sum((entry is not None) - (path in tree.entries) for path, entry in changes.items())
        size = size_after(tree, changes)
        self.settings.bounds.check_tree((len(tree.entries) + added) * (added > 0), size * (size > tree.size))
        self._version = (await self.repository.commit(tree, changes, packer)).version

    def seal(self, outcome: Outcome | None) -> Outcome | None:
        """Only a success carries the new version."""
        if not isinstance(outcome, Success):
            return outcome
        return replace(outcome, _files=FileChange(self._versions.current, self._version))

    def take_lost(self) -> list[str]:
        """The folders that can be rebuilt which the cache has lost. The next version no longer lists them."""
        self._dropped = dict.fromkeys(self._lost)
        return self._lost

    async def _find_lost(self, folder: Folder) -> None:
        entries, here = (await self.tree()).entries, folder.entries
        lacking = [] if len(entries) == len(here) else sorted(entries.keys() - here.keys())
        self._lost = [path for path in lacking if entries[path] == REBUILT]

    async def in_a_folder(
        self, ctx: Context[Any], call: Callable[[], Awaitable[Any]], acts: bool, *, keeps_changes: bool = True
    ) -> Any:
        """Make the call in a folder that holds the thread's version.

        `acts` is whether it may act elsewhere.
        """
        loan = None
        try:
            try:
                loan = await asyncio.to_thread(pool.borrow, self._label, self._versions.current)
                await loan.folder.check_out(await self.tree(), self.repository, self.settings.rebuilt)
                await self._find_lost(loan.folder)
                await asyncio.to_thread(loan.folder.hand_over)
            except (OSError, OverLimit) as error:
                return RetryableError(f"the workspace's folder could not be prepared: {error}")
            self.folder, ctx.workspace = loan.folder, loan.folder.path
            try:
                value = await call()
            except BaseException as error:
                # An exception means that the function is over. After a cancel, a sync one may still be
                # running.
                if isinstance(error, Exception) if self.is_reusable is None else self.is_reusable:
                    loan = None if loan.give_back() else loan
                raise
            failed = partial(_rolled_back, acts)
            if keeps_changes and (not isinstance(value, ActionResult) or value.is_success):
                try:
                    await self._commit_folder(loan.folder)
                except (OSError, OverLimit) as error:
                    return failed(f"{error} Nothing that the call did to the files was kept.", Error)
            if not loan.give_back():
                self._version = self._versions.current
                return failed("The workspace's folder was taken away during the call.", RetryableError)
            loan = None
            return value
        finally:
            if loan:
                loan.discard()

    async def _commit_folder(self, folder: Folder) -> None:
        packer, settings = Packer(), self.settings
        changes = await self.repository.pack(folder.survey(settings.rebuilt, settings.bounds, packer), packer)
        # A folder that the cache has lost goes with the one above it, where no survey can see it go.
        orphans = [x for x in self._lost if "/" in x and not is_folder(folder.entries.get(dirname(x)))]
        await self.commit(self._dropped | dict.fromkeys(orphans) | changes, packer)
        folder.version = self._version


def _rolled_back(acts: bool, problem: str, kind: Callable[[str], ActionResult]) -> ActionResult:
    """An error would say that the call had no effect at all."""
    if acts:
        raise RolledBack(problem)
    return kind(problem)


def transaction_of(ctx: Context[Any]) -> Transaction:
    if not isinstance(ctx._files, Transaction):
        raise StepwellError("This tool works only in a run of an agent that has its `Workspace`.")
    return ctx._files
