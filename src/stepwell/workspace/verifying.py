"""Runs a milestone's verifier on the thread's files. What it changes in them is not kept."""

import os
import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.api.context import Context
from stepwell.errors import StepwellError, UsageError
from stepwell.kernel.format.results import RetryableError
from stepwell.workspace.bounds import OverLimit
from stepwell.workspace.shell import Output
from stepwell.workspace.transaction import Transaction


async def on_the_files(
    transaction: Transaction, ctx: Context[Any], check: Callable[[], Awaitable[Any]]
) -> Any:
    async def guarded() -> Any:
        try:
            return await check()
        except TimeoutError:
            transaction.is_reusable = False  # A sync function may still be at work in the folder.
            raise

    said = await transaction.in_a_folder(ctx, guarded, False, keeps_changes=False)
    if isinstance(said, RetryableError):
        raise StepwellError(said.message)
    return said


async def run_command(
    transaction: Transaction, arguments: Sequence[str], cwd: Path, timeout_seconds: float
) -> tuple[int, str]:
    """Return the exit status and the output. Raises `OverLimit` if the command was stopped."""
    bounds = replace(transaction.settings.bounds, seconds=timeout_seconds)
    folder = shlex.quote(f"./{_inside(transaction, cwd).as_posix()}")
    command, output = f"cd {folder} && exec {shlex.join(arguments)}", Output(bounds)
    try:
        return await transaction.settings.shell.run(transaction, command, bounds, output), output.whole()
    except OverLimit as error:
        raise OverLimit(f"{error} {output.so_far()}") from None


def _inside(transaction: Transaction, cwd: Path) -> Path:
    """A folder of the source stands for its copy in the workspace."""
    tops = [transaction.folder.path if transaction.folder else None, transaction.settings.source]
    if not cwd.is_absolute() and ".." not in Path(os.path.normpath(cwd)).parts:
        return cwd
    for top in filter(None, tops if cwd.is_absolute() else ()):
        if cwd.resolve().is_relative_to(top.resolve()):
            return cwd.resolve().relative_to(top.resolve())
    raise UsageError(f"Its `cwd`, {cwd}, is outside the workspace. Give a path that is relative to its top.")
