"""The actions that one thread has in flight."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from copy import deepcopy
from functools import partial
from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.credentials import also_redacting
from stepwell.errors import StepwellError, StoreError, UsageError
from stepwell.files import loading as file_loading
from stepwell.kernel import actions as a
from stepwell.kernel import inputs as i
from stepwell.kernel.core import window
from stepwell.kernel.core.state import State
from stepwell.kernel.features.files.feature import ThreadFiles
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.format.values import clean
from stepwell.memory.tools import StoredTexts
from stepwell.runtime.drive import late_results
from stepwell.runtime.drive.watch import LiveText, ToolProgress, Watchers
from stepwell.runtime.performers import handlers, loading, model, redacting, screening, workspace
from stepwell.runtime.performers import memory as remembering
from stepwell.runtime.performers.binding import Binding, MakeContext
from stepwell.runtime.performers.lookups import LOOKUPS
from stepwell.runtime.performers.metering import Meter, Refusal
from stepwell.runtime.performers.tools import checking
from stepwell.runtime.performers.tools.execution import Execution, unstarted
from stepwell.runtime.performers.tools.hold import Hold
from stepwell.runtime.performers.user_code import describe
from stepwell.runtime.telemetry import tracing
from stepwell.stores.protocol import Conflict, Store

CANCEL_GRACE_SECONDS = 1.0
_NO_SPAN = nullcontext()
_UNLESS_STOPPING = frozenset({a.RequestModel, *LOOKUPS})
_EVEN_WHEN_STOPPING = frozenset({a.ExecuteTools, a.StopWork, a.SpoolLargeResult})


class InFlight:
    """Starts each action's performer, and passes what it reports to `deliver`."""

    def __init__(
        self,
        thread: str,
        store: Store,
        hold: Hold,
        watchers: Watchers,
        agents: Mapping[str, AgentSpec],
        deliver: Callable[[i.Input], None],
        wake: Callable[[str], None],
    ) -> None:
        self.agents = agents
        self.binding: Binding | None = None
        self.live: LiveText | None = None
        self.meter: Meter | None = None
        self.is_capped = False
        """The thread's owner has no room for it, so it runs no agent for now."""
        self.trace = tracing.start(thread)
        self._thread, self._store, self._watchers, self._deliver = thread, store, watchers, deliver
        self._hold, self._wake, self._loop = hold, wake, asyncio.get_running_loop()
        self._lookups: dict[str, asyncio.Task[None]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._spools: dict[str, asyncio.Task[None]] = {}
        """A cancel never stops these, since they hold the results of calls that have ended."""
        self.failure: Exception | None = None
        """An error of a performer, which the session raises as its own."""
        self._calls: dict[str, Execution] = {}
        self._is_stopping = self._is_closed = False

    @property
    def busy(self) -> bool:
        return bool(self._tasks or self._calls or self._lookups or self._spools)

    def action_ids(self) -> list[str]:
        return [*self._tasks, *self._calls]

    def can_perform(self, action: a.Action) -> bool:
        """An action that this process cannot take is left unanswered, for one that can."""
        if (kind := type(action)) in _UNLESS_STOPPING:
            return not self._is_stopping
        if type(action) is a.LoadAgent or type(action) is a.CallHandler:
            return not (self._is_stopping or self.is_capped) and action.terms.top_agent in self.agents
        return kind in _EVEN_WHEN_STOPPING

    def answer_at_once(self, action: a.Action) -> i.Input | None:
        """Lookups that run none of the user's functions need no task, and no commit before them."""
        if isinstance(action, a.CheckCalls) and self.binding and self.can_perform(action):
            return checking.check_at_once(self.binding, action)
        if isinstance(action, a.LoadAgent) and self.can_perform(action):
            loader = loading.Loader(self.agents, action)
            if loader.needs_user_code:
                return None  # Its functions may answer otherwise by now, so no earlier binding will do.
            if self.binding and self.binding.serves(action):
                return self._loaded(action, self.binding)
            return self._loaded(action, loader.bind())
        return None

    def _loaded(self, action: a.LoadAgent, loaded: Binding | i.AgentFailed) -> i.Input:
        if isinstance(loaded, Binding):
            self.binding = loaded
            if self.trace:
                self.trace.learn_tools(loaded.config.tools)
        return loading.answer(action, loaded)

    def perform(self, action: a.Action, state: State) -> None:
        if not self.can_perform(action):
            return
        if type(action) is a.LoadAgent or type(action) is a.CallHandler:
            redact = redacting.for_run(self.agents, action.terms)
        else:
            redact = self.binding.redact if self.binding else None
        if redact is also_redacting.get():
            self._perform(action, state)
        else:  # The tasks that it starts keep this, so their errors and logs are redacted.
            (context := copy_context()).run(also_redacting.set, redact)
            context.run(self._perform, action, state)

    def _perform(self, action: a.Action, state: State) -> None:
        if binding := self.binding:
            binding.meter = self.meter
        match action:
            case a.ExecuteTools() if binding:
                for call in action.calls:
                    with self._span(call.call.call_id):
                        self._execute(binding, call, state)
            case a.RequestModel() if binding:
                with self._span(""):
                    self._request(binding, action, state)
            case a.LoadAgent():
                loader = loading.Loader(self.agents, action)
                self._look_up(action.id, partial(self._load, action, loader, loader.contexts(state)))
            case a.SpoolLargeResult():
                spool = partial(remembering.store_whole, self._store, self._thread, action)
                self._spawn(self._spools, action.id, spool)
            case a.CallHandler():
                self._spawn(self._tasks, action.id, partial(handlers.call, self.agents, action, state))
            case a.StopWork():
                for action_id in action.action_ids:
                    self._stop(action_id, CANCEL_GRACE_SECONDS)
            case _ if binding:
                self._start_lookup(binding, action, state)

    def _start_lookup(self, binding: Binding, action: Any, state: State) -> None:
        work = LOOKUPS[type(action)](binding, action, state, self._store)
        if self.trace:
            self.trace.start_lookup(action, state)
        with self._span(""):
            self._look_up(action.id, work)

    def _span(self, call_id: str) -> AbstractContextManager[Any]:
        return self.trace.inside(call_id) if self.trace else _NO_SPAN

    async def _load(self, action: a.LoadAgent, loader: loading.Loader, make_context: MakeContext) -> i.Input:
        return self._loaded(action, await loader.evaluate(make_context))

    def _request(self, binding: Binding, action: a.RequestModel, state: State) -> None:
        output = binding.agent.output
        live = self.live = LiveText(
            binding.agent.name,
            state.model_attempts,
            state.seq,
            output.partial if output else None,
            is_held=action.holds_text,
        )

        def report(event: i.Input) -> None:
            if action.id in self._tasks:
                self._deliver(event)

        def on_answer(text: str) -> None:
            live.answer.append(clean(text))
            self._watchers.streamed(self._thread, self._hold.nonce, live)

        def on_reasoning(text: str) -> None:
            live.reasoning.append(clean(text))
            self._watchers.streamed(self._thread, self._hold.nonce, live)

        attempt = model.Attempt(binding, action, self._store.clock.now(), report, on_answer)
        attempt.on_reasoning = on_reasoning
        if (files := ThreadFiles.peek(state)) and files.by_ref:
            attempt.load_files = partial(file_loading.for_model, self._store, self._thread)
        self._spawn(self._tasks, action.id, attempt.run)

    def _look_up(self, action_id: str, work: Callable[[], Coroutine[Any, Any, i.Input]]) -> None:
        self.drop_lookups()  # The kernel has one out at a time, so any other is stale.
        self._spawn(self._lookups, action_id, work)

    def _spawn(
        self,
        tasks: dict[str, asyncio.Task[None]],
        action_id: str,
        work: Callable[[], Coroutine[Any, Any, i.Input]],
    ) -> None:
        async def run() -> None:
            try:
                result = await work()
            except Refusal as refusal:
                result = i.CallRefused(action_id, refusal.reason, str(refusal))
            except BaseException as error:
                if tasks.get(action_id) is not task or isinstance(error, KeyboardInterrupt | GeneratorExit):
                    raise
                # Nobody here stopped it, and with no answer the run would wait for ever.
                self.failure, result = _as_failure(error), i.Tick()
            if tasks.get(action_id) is task:
                del tasks[action_id]
                self._deliver(result)

        task = tasks[action_id] = self._loop.create_task(run())

    def _execute(self, binding: Binding, call: a.Invocation, state: State) -> None:
        if self._is_stopping:
            if not call.reconcile:
                self._deliver(unstarted(call))
            return
        loop, seq, tool = self._loop, state.seq, binding.tools[call.call.tool]

        def on_progress(message: str) -> None:
            progress = ToolProgress(call.call.call_id, call.call.tool, clean(message))
            _on_loop(loop, partial(self._watchers.progressed, self._thread, self._hold.nonce, seq, progress))

        def on_tell_parent(text: str) -> None:
            if call.id not in self._calls:
                raise UsageError("This call has ended. For background work, use `open_inbox`.")
            _on_loop(loop, partial(self._deliver, i.ToolSpoke(call.id, text)))

        ctx = binding.contexts(state, may_write=True)(
            tool=call.call.tool,
            idempotency_key=call.idempotency_key,
            attempt=call.attempt,
            answers=deepcopy(call.answers) if call.answers else (),
            approved=call.approved,
            approved_by=call.approved_by,
            reconciling=call.reconcile,
            memo=None if call.memo is None else deepcopy(call.memo),
            _store=self._store,
            _redact=binding.redact,
            _is_displaced=self._hold.is_lost,
            _on_progress=on_progress,
            _on_tell_parent=on_tell_parent,
        )
        if tool.uses_workspace:
            ctx._files = workspace.begin(binding, state, self._store)
        if tool.spec.offered != "always" and state.run:
            page_tokens = window.page(state, state.run)
            ctx._stored_texts = StoredTexts(
                self._store,
                Spools.of(state).sizes,
                page_tokens,
                binding.agent.semantic_search,
                binding.agent.reranker,
                ThreadFiles.of(state).by_ref,
            )
        # What a thread reads back of its own stored texts has been screened already.
        is_screened = binding.screens_results and tool.spec.offered == "always"
        screen = partial(screening.screen, binding, call, ctx, self._store.clock) if is_screened else None
        self._calls[call.id] = Execution(
            binding, call, ctx, self._hold, self._returned, self.post_soon, screen
        )

    def _returned(self, result: i.ToolReturned | i.Reconciled) -> None:
        del self._calls[result.action_id]
        if not self._is_closed:
            self._deliver(result)
        elif isinstance(result, i.ToolReturned):
            self.post_soon(result)

    def post_soon(self, result: i.ToolReturned) -> asyncio.Task[None]:
        """A result with no session to take it goes by mail, to whoever holds the thread next."""
        parcel = late_results.LateResult(self._store, self._thread, self._hold.nonce, result)
        return parcel.send(partial(_on_loop, self._loop, partial(self._wake, self._thread)))

    def _stop(self, action_id: str, grace_seconds: float) -> None:
        if action_id in self._calls:
            self._calls[action_id].stop(grace_seconds)
        elif task := self._tasks.pop(action_id, None) or self._lookups.pop(action_id, None):
            task.cancel()

    def drop_lookups(self) -> None:
        for action_id in list(self._lookups):
            self._stop(action_id, 0)

    def start_over(self) -> None:
        """The kernel is being replaced, and the new one will ask again for what it needs."""
        self.drop_lookups()
        self.failure = None
        while self._spools:
            self._spools.popitem()[1].cancel()

    @property
    def has_effects(self) -> bool:
        return any(call.has_effects for call in self._calls.values())

    def stop_starting(self, grace_seconds: float) -> None:
        """Start nothing more. Tools get the grace to finish; all else is safe to do again."""
        self._is_stopping = True
        for action_id in [*self._lookups, *self.action_ids()]:
            self._stop(action_id, grace_seconds)

    def stop_calls_but(self, awaited: Collection[str]) -> None:
        """Stop every other call.

        Another holder has given those up for lost, and a person may have them made again.
        """
        for action_id in [x for x in self._calls if x not in awaited]:
            self._stop(action_id, CANCEL_GRACE_SECONDS)

    def close(self) -> None:
        """The session is over, and can record nothing more. What its tools still return goes by mail."""
        self.stop_starting(CANCEL_GRACE_SECONDS)
        self.start_over()
        # Without this, the session and its state would stay until the garbage collector came.
        self._is_closed, self._deliver = True, lambda _: None
        if self.meter:
            self.meter.is_closed = True
        if self.trace:
            self.trace.close()


def _as_failure(error: BaseException) -> Exception:
    """The session waits out a store's failure and asks again. Any other error ends it."""
    if isinstance(error, StoreError | Conflict):
        return error
    failure = StepwellError(f"An action of this run ended in {describe(error)}. Run it again.")
    failure.__cause__ = error
    return failure


def _on_loop(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    """Run the callback on the loop.

    It may be called from any thread, and comes before the calling tool's result.
    """
    if asyncio._get_running_loop() is loop:
        callback()
    else:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(callback)
