"""`ExecuteTools`: run one call, and report exactly once, in time, and truthfully."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from stepwell.api import uses
from stepwell.api.context import Context
from stepwell.api.tool import running_call, running_tool
from stepwell.credentials import hide
from stepwell.kernel.actions import Invocation
from stepwell.kernel.format.results import ActionResult, Fault, Outcome, RetryableError
from stepwell.kernel.format.values import canonical
from stepwell.kernel.inputs import Reconciled, Screening, ToolReturned
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.tools import outcomes, wrapping
from stepwell.runtime.performers.tools.hold import Hold

CLEANUP_SECONDS = 1.0
"""How long a cancelled async tool may take to unwind before it is reported as still running."""
inside_tool = ContextVar("inside_tool", default=False)
_on_threads: set[str] = set()
_kept: set[asyncio.Task[None]] = set()


def keep(task: asyncio.Task[None]) -> asyncio.Task[None]:
    """The loop holds tasks weakly, and these may outlive their session."""
    _kept.add(task)
    task.add_done_callback(_kept.discard)
    return task


def left_running(action_ids: set[str]) -> list[ToolReturned]:
    """Report the sync tools whose threads have outlived their event loop, so that nothing takes them for
    stopped."""
    fault = Fault("stopped", "It was cut off, but could not be stopped, and may still act.", None, True)
    return [
        ToolReturned(action_id, fault)
        for action_id in sorted(action_ids)
        if action_id in _on_threads and ".r" not in action_id
    ]


def unstarted(call: Invocation) -> ToolReturned | Reconciled:
    fault = Fault("unstarted", "It was not started.")
    return Reconciled(call.id, fault) if call.reconcile else ToolReturned(call.id, fault)


class Execution:
    """`report` gets the outcome, or a `Fault` if the call is given up. `report_late` gets any after that."""

    def __init__(
        self,
        binding: Binding,
        call: Invocation,
        ctx: Context[Any],
        hold: Hold,
        report: Callable[[ToolReturned | Reconciled], None],
        report_late: Callable[[ToolReturned], Awaitable[None]],
        screen: Callable[[Outcome], Awaitable[tuple[Outcome, Screening | None]]] | None,
    ) -> None:
        self._tool = binding.tools[call.call.tool]
        self._deps, self._checked = (
            binding.deps_of(call.call.tool),
            binding.checked.pop(call.call.call_id, None),
        )
        self._call, self._ctx, self._report, self._report_late = call, ctx, report, report_late
        self._is_async = self._tool.reconcile_is_async if call.reconcile else self._tool.signature.is_async
        self._hold, self._epoch = hold, hold.epoch
        self._wrappers, self._screen = binding.wrappers, screen
        self._screening: Screening | None = None
        if ctx._request.tool_to_run:
            ctx._uses = uses.of_result(binding.chain, call.call.tool)
        self._reader = outcomes.Reader.of(ctx)
        if ctx._redact:
            wrapping.redact_messages(ctx, self._reader)
        self._entered = self._in_hand = self._is_stopped = self.reported = False
        self._given_up: Fault | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._task = keep(asyncio.create_task(self._run()))
        seconds = self._tool.timeout_seconds or (user_code.HOOK_TIMEOUT_SECONDS if call.reconcile else None)
        if seconds:
            self._later(seconds, self._give_up, Fault("timeout", f"{ctx.tool} timed out after {seconds} s."))

    @property
    def has_effects(self) -> bool:
        return self._call.effect != "read" and not self._call.reconcile

    def stop(self, grace_seconds: float) -> None:
        """A call with effects may use the grace to finish, since cutting it off would leave its outcome
        unknown."""
        self._ctx.cancelled = self._is_stopped = True
        harmless = self._is_async and (self._call.effect == "read" or self._call.reconcile)
        fault = Fault("stopped", f"{self._ctx.tool} was cut off.")
        if self._entered:
            self._later(0 if harmless else grace_seconds, self._give_up, fault)

    def _later(self, seconds: float, callback: Callable[[Fault], None], fault: Fault) -> None:
        if not self.reported:
            self._timers.append(asyncio.get_running_loop().call_later(seconds, callback, fault))

    def _give_up(self, fault: Fault) -> None:
        if self._given_up or self._in_hand:
            return
        self._ctx.cancelled = self._is_stopped = True
        self._given_up = fault
        running = Fault(
            fault.cause, f"{fault.message} It could not be stopped, and may still act.", None, True
        )
        if self._is_async:
            self._task.cancel()
            self._later(CLEANUP_SECONDS, self._finish, running)
        else:
            self._finish(running)

    def _finish(self, outcome: Outcome | None) -> None:
        self.reported = True
        for timer in self._timers:
            timer.cancel()
        if self._call.reconcile or outcome is None:
            self._report(Reconciled(self._call.id, outcome, self._screening))
        else:
            self._report(ToolReturned(self._call.id, outcome, self._screening))

    async def _run(self) -> None:
        if self._is_stopped:
            self._finish(unstarted(self._call).outcome)
            return
        self._entered = True
        inside_tool.set(True)
        running_tool.set(self._tool)
        outcome = await self._invoke()
        if self._screen and self._in_hand and outcome is not None:
            outcome, self._screening = await self._screen(outcome)
        if self._ctx._files and not self._call.reconcile:
            outcome = self._ctx._files.seal(outcome)
        if not self.reported:
            self._finish(outcome)
        elif outcome is not None and not self._call.reconcile:
            await self._report_late(ToolReturned(self._call.id, outcome, self._screening))

    async def _invoke(self) -> Outcome | None:
        tool, call, ctx, reconcile = self._tool, self._call.call, self._ctx, self._call.reconcile
        try:
            bound, expected = self._checked, canonical(call.expected)
            if bound is None or canonical(bound.json) != expected:
                bound = tool.bind(
                    call.arguments, call.expected, call.text, call.before_edits, call.superseded
                )
                if canonical(bound.json) != expected:
                    raise ValueError("they differ each time that they are validated")
        except ValueError as error:
            return (
                None if reconcile else RetryableError(f"the checked arguments could not be rebuilt: {error}")
            )
        function = (reconcile and tool.reconcile) or tool.signature.call
        running_call.set((ctx, bound.values))

        too_late = None if reconcile else RetryableError("it was given up before it could start")

        async def enter_if_held() -> Any:
            is_held = await self._hold.confirm(self._epoch)
            return await function(ctx, bound.values) if is_held and not self._given_up else too_late

        def enter() -> Any:
            # Its deps may have taken so long, or the process have stood so long, that another has the call.
            is_sure = reconcile or self._call.effect == "read" or self._hold.is_sure(self._epoch)
            if self._is_async and not self._given_up:
                return function(ctx, bound.values) if is_sure else enter_if_held()
            if self._is_async or not (is_sure or self._hold.confirm_sync(self._epoch)) or self._given_up:
                return too_late
            _on_threads.add(self._call.id)
            try:
                return function(ctx, bound.values)
            finally:
                _on_threads.discard(self._call.id)

        invoke = partial(user_code.call, enter, self._is_async, self._deps, ctx, self._orphaned)
        if tool.needs_folder and not reconcile:
            ctx._on_cut_off = self._add_last_words
            invoke = partial(ctx._files.in_a_folder, ctx, invoke, self._call.effect != "read")
        try:
            if self._wrappers:
                return await wrapping.Wrapped(self._wrappers, ctx, bound.json, invoke).run(self._take_in_hand)
            value = await invoke()
        except BaseException as error:
            if not user_code.must_propagate(error):
                return await self._read(None, error)
            if not isinstance(error, asyncio.CancelledError):
                raise
            if self._is_async:
                return self._given_up or Fault(
                    "raised", f"The task of {tool.name} was cancelled by other code."
                )
            if not self.reported:  # Its thread goes on, and reports through `_orphaned`.
                self._give_up(Fault("stopped", f"{tool.name} was cut off."))
            raise
        return await self._read(value, None)

    def _add_last_words(self, text: str) -> None:
        if self._given_up and not self._screen:
            self._given_up = Fault(
                self._given_up.cause, f"{self._given_up.message} {hide(text) if self._ctx._redact else text}"
            )

    def _take_in_hand(self) -> None:
        """Reading a large result takes time. No timeout or cancel may give the call up meanwhile."""
        self._in_hand = True

    async def _read(self, value: Any, error: BaseException | None) -> Outcome | None:
        self._take_in_hand()
        return await self._reader.read(value, error)

    def _orphaned(self, value: Any, error: BaseException | None) -> None:
        """The event loop ended before a sync tool did. This runs on the tool's thread."""

        async def report(outcome: Outcome) -> None:
            await self._report_late(ToolReturned(self._call.id, outcome))

        if self._call.reconcile or (self._ctx._files and self._call.effect == "read"):
            return  # It is made again, since what it did to the workspace is lost.
        if not (self._wrappers or self._screen):
            outcome = self._reader.read_now(value, error)
        elif error is None and (value.is_success if isinstance(value, ActionResult) else True):
            never = "`around_tool`" if self._wrappers else "`on_result`"
            outcome = Fault(
                "unreadable", f"{self._tool.name} ran to its end, but {never} never saw its result."
            )
        else:
            return
        if outcome:
            asyncio.run(report(outcome))
