"""`EvaluateMilestone`: run a phase's verifier. One that cannot be run has not passed."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable
from stepwell.api.milestones import Verifier, Word
from stepwell.credentials import hide
from stepwell.kernel.actions import EvaluateMilestone
from stepwell.kernel.core.state import State
from stepwell.kernel.inputs import Input, Verified
from stepwell.runtime.performers import model, user_code, workspace
from stepwell.runtime.performers.binding import Binding
from stepwell.stores.protocol import Store

log = logging.getLogger("stepwell")
KEPT_OUTPUT_BYTES = 3000
_READ_OUTPUT_BYTES = 20_000
"""More is read than is kept, so that no cut hides what marks a password as one."""
_LAST_OUTPUT_SECONDS = 1.0


def prepare(
    binding: Binding, action: EvaluateMilestone, state: State, store: Store
) -> Callable[[], Coroutine[Any, Any, Input]]:
    ctx = binding.contexts(state)()
    if binding.workspace and action.verifier:
        ctx._files = workspace.begin(binding, state, store)
    return partial(verify, binding, action, ctx, store.clock.now())


async def verify(binding: Binding, action: EvaluateMilestone, ctx: Context[Any], now: float) -> Input:
    if action.verifier is None:
        return await model.ask_aside(binding, action, now)
    verifier = next(x.verifier for x in binding.agent.milestones if x.id == action.phase_id)

    async def ask() -> Any:
        if (check := verifier.check) is None:
            return await (_run_in_the_sandbox if ctx._files else _run_on_the_host)(verifier, ctx)
        answer, is_async = deepcopy(action.answer), is_async_callable(check)
        return await user_code.call_hook(
            lambda: check(ctx, answer), is_async, binding.agent.deps, ctx, verifier.timeout_seconds
        )

    try:
        if ctx._files:
            from stepwell.workspace import verifying

            said = await verifying.on_the_files(ctx._files, ctx, ask)
        else:
            said = await ask()
    except AssertionError as error:
        said = str(error)
    except Exception as error:
        log.exception("The verifier of the milestone %r failed", action.phase_id)
        said = f"It could not be checked: {user_code.describe(error)}"
    if not isinstance(said, bool | str):
        said = f"Its verifier must return True, False or a reason, and returned {hide(repr(said)):.80}."
        log.error("The milestone %r: %s", action.phase_id, said)
    reason = hide(said) if isinstance(said, str) else ""
    # Only a failure shows the model what the command printed.
    is_untrusted = reason and verifier.check is None and ctx._files and ctx._files.settings.is_untrusted
    sources = (f"the verifier of {action.phase_id}",) if is_untrusted else ()
    return Verified(action.id, said is True, reason, sources)


class _Tail(asyncio.SubprocessProtocol):
    """Keeps the end of a command's output, however much there is."""

    def __init__(self) -> None:
        self.output = b""
        self.exited, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self.output = (self.output + os.fsencode(data))[-_READ_OUTPUT_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()


async def _run_in_the_sandbox(verifier: Verifier, ctx: Context[Any]) -> bool | str:
    from stepwell.workspace import verifying

    cwd = Path(_folder(verifier, ctx) or "")
    status, output = await verifying.run_command(
        ctx._files, verifier.arguments, cwd, verifier.timeout_seconds
    )
    return status == 0 or _reason(f"exited with status {status}", output[-_READ_OUTPUT_BYTES:])


async def _run_on_the_host(verifier: Verifier, ctx: Context[Any]) -> bool | str:
    from stepwell.toolsets.mcp.secrets.masking import Mask

    process, tail = await asyncio.get_running_loop().subprocess_exec(
        _Tail,
        *verifier.arguments,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=_folder(verifier, ctx),
        start_new_session=True,
    )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(tail.exited.wait(), verifier.timeout_seconds)
        status = process.get_returncode()
    finally:
        with suppress(OSError):  # This also kills every process that the command started.
            process.kill() if sys.platform == "win32" else os.killpg(process.get_pid(), signal.SIGKILL)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    asyncio.gather(tail.closed.wait(), tail.exited.wait()), _LAST_OUTPUT_SECONDS
                )
        finally:
            process.close()
    how = (
        f"timed out after {verifier.timeout_seconds} s" if status is None else f"exited with status {status}"
    )
    # The command has this process's variables, and a failed test often prints them.
    return status == 0 or _reason(how, Mask(os.environ.items()).text(tail.output.decode(errors="replace")))


def _folder(verifier: Verifier, ctx: Context[Any]) -> Word | None:
    return verifier.cwd(ctx) if callable(verifier.cwd) else verifier.cwd


def _reason(how: str, output: str) -> str:
    kept = hide(output).encode()[-KEPT_OUTPUT_BYTES:]
    return f"The check {how}. Its output ends:\n{kept.decode(errors='replace').strip()}"
