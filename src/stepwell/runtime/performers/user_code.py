"""Calling a user's function: off the event loop if it is sync, and inside its `deps`."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
)
from typing import Any, NamedTuple

from stepwell.api.context import Context
from stepwell.api.deps import DepsFactory, require_open
from stepwell.credentials import hide

HOOK_TIMEOUT_SECONDS = 60
"""The time limit of rules, handlers and dynamic settings.

A tool and a capability have their own `timeout`.
"""


OnOrphaned = Callable[[Any, BaseException | None], None]
"""Gets the result or the error of a sync function that nobody awaits any more, on its thread."""


class DepsError(Exception):
    """`deps` could not be built, so the function was never entered."""


class _AsyncDeps(NamedTuple):
    made: Any


async def call(
    function: Callable[[], Any],
    is_async: bool,
    deps: DepsFactory | None,
    ctx: Context[Any],
    if_orphaned: OnOrphaned | None = None,
) -> Any:
    """Sync deps are built on the thread that uses them, since objects like a connection insist on it."""
    if is_async and deps is None:
        result = function()
        return await result if inspect.isawaitable(result) else result
    if is_async:
        made = _build(deps, ctx)
    else:
        loop = asyncio.get_running_loop()
        result = await in_thread(lambda: _call_sync(function, deps, ctx, loop), if_orphaned)
        if not isinstance(result, _AsyncDeps):
            return await result if inspect.isawaitable(result) else result
        made = result.made
    async with AsyncExitStack() as stack:
        try:
            made = await made if inspect.isawaitable(made) and not _is_async_manager(made) else made
            if _is_async_manager(made):
                with _entering(made):
                    made = await stack.enter_async_context(made)
            elif isinstance(made, AbstractContextManager):
                with _entering(made):
                    made = stack.enter_context(made)
        except Exception as error:
            raise DepsError(describe(error)) from error
        ctx.deps = made
        result = function() if is_async else await in_thread(function, if_orphaned)
        return await result if inspect.isawaitable(result) else result
    raise RuntimeError(_SWALLOWED)


_SWALLOWED = "it raised an exception, which `deps` swallowed"


def _is_async_manager(made: Any) -> bool:
    return isinstance(made, AbstractAsyncContextManager)


@contextmanager
def _entering(manager: Any) -> Iterator[None]:
    """An earlier call may have closed it. Its own error, if it gives one, would not say so."""
    try:
        yield
    except Exception as error:
        require_open(manager, f" ({describe(error)})")
        raise
    require_open(manager)


def _build(deps: DepsFactory | None, ctx: Context[Any]) -> Any:
    try:
        return deps(ctx) if deps else None
    except Exception as error:
        raise DepsError(describe(error)) from error


def _call_sync(
    function: Callable[[], Any], deps: DepsFactory | None, ctx: Context[Any], loop: asyncio.AbstractEventLoop
) -> Any:
    made = _build(deps, ctx)
    with ExitStack() as stack:
        if isinstance(made, AbstractContextManager):
            try:
                with _entering(made):
                    made = stack.enter_context(made)
            except Exception as error:
                raise DepsError(describe(error)) from error
        elif _is_async_manager(made) or inspect.isawaitable(made):
            return _AsyncDeps(made)
        ctx.deps = made
        result = function()
        if deps and inspect.iscoroutine(result):  # The real work is still to come, and needs its deps.
            return asyncio.run_coroutine_threadsafe(result, loop).result()
        return result
    raise RuntimeError(_SWALLOWED)


async def in_thread(function: Callable[[], Any], if_orphaned: OnOrphaned | None = None) -> Any:
    """Each call gets a thread of its own.

    In a pool, hung tools would hold up others, and the process's exit.
    """
    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def work() -> None:
        result, error = None, None
        try:
            result = function()
        except BaseException as raised:
            error = raised
        try:
            if not done.cancelled():
                loop.call_soon_threadsafe(
                    lambda: None if done.cancelled() else done.set_result((result, error))
                )
                return
        except RuntimeError:  # The loop has closed.
            pass
        if if_orphaned and not isinstance(result, _AsyncDeps):
            if_orphaned(result, error)

    threading.Thread(
        target=contextvars.copy_context().run, args=(work,), name="stepwell-call", daemon=True
    ).start()
    result, error = await done
    if error is None:
        return result
    raise error if isinstance(error, Exception) else RuntimeError(describe(error)) from error.__cause__


async def call_hook(
    function: Callable[[], Any],
    is_async: bool,
    deps: DepsFactory | None,
    ctx: Context[Any],
    timeout_seconds: float | None = None,
) -> Any:
    """Raises only `Exception`, unless this task is itself cancelled."""
    limit = asyncio.timeout(seconds := timeout_seconds or HOOK_TIMEOUT_SECONDS)
    try:
        async with limit:
            return await call(function, is_async, deps, ctx)
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"it took more than {seconds} seconds") from None
        raise
    except BaseException as error:
        if isinstance(error, Exception) or must_propagate(error):
            raise
        raise RuntimeError(describe(error)) from error


def must_propagate(error: BaseException) -> bool:
    """Anything else is the user's code failing, even `SystemExit`, or a cancel of something it awaited."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and task.cancelling() > 0
    return isinstance(error, KeyboardInterrupt | GeneratorExit)


def describe(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Its type and its message, fit to store and to show to a model."""
    try:
        message = str(error)
    except Exception:
        message = ""
    # Much more is read than is shown, so that no cut hides what marks a password as one.
    return f"{type(error).__name__}: {hide(redact(message)[:20_000]):.2000}".removesuffix(": ")
