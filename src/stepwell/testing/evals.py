"""Stored threads as cases for pydantic-evals, and a task that tries an agent on them with no side effect.

The agent that is given never runs. A stand-in runs in its place, in a store in memory. The stand-in has the
agent's model, instructions, settings and schemas, and none of its tools, children, hooks or handlers.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from stepwell.api import team
from stepwell.api.agent import AgentSpec
from stepwell.api.capability import Capability, Stop
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable
from stepwell.api.tool import Tool
from stepwell.errors import StepwellError, UsageError, missing_extra
from stepwell.files.loading import for_caller
from stepwell.kernel import records as r
from stepwell.kernel.actions import LoadAgent
from stepwell.kernel.core.state import State
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.format.memory import READ_TOOL, SEARCH_TOOL
from stepwell.kernel.format.messages import Message, parse_arguments
from stepwell.kernel.format.model import ToolSchema, name_for_model
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import Error, Success
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason
from stepwell.kernel.format.values import Json
from stepwell.kernel.inputs import AgentFailed
from stepwell.memory import spool
from stepwell.runtime import background
from stepwell.runtime.agent import Agent
from stepwell.runtime.drive import journal
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.loading import Loader
from stepwell.runtime.runtime import Runtime
from stepwell.stores import MEMORY
from stepwell.stores.protocol import Store
from stepwell.testing.replays import Export, lines_of

try:
    from pydantic_evals import Case, increment_eval_metric
except ModuleNotFoundError as error:
    raise missing_extra("evals", error) from None

__all__ = ["Conduct", "Situation", "cases_from", "dry_run"]

_BUILT_IN = (FINAL_TOOL, READ_TOOL, SEARCH_TOOL, "search_tools")
Fakes = Mapping[str, Callable[[dict[str, Any]], Any]]


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Json]


@dataclass(frozen=True)
class Conduct:
    """What an agent did in one run. It is a case's expected output, and the output of `dry_run`."""

    output: Json = None
    """Its answer, as text or JSON. It is None if the run handed the thread over, or has an `error`."""
    calls: tuple[Call, ...] = ()
    """The `tool` and `arguments` of each call, in order."""
    error: str | None = None
    """Why it gave no answer, such as a limit, or a call with no recorded result."""


@dataclass(frozen=True)
class Situation:
    """The inputs of a case: where a stored run stood just before it first asked its model."""

    messages: tuple[Message, ...]
    """The conversation so far, which ends with the run's input."""
    _state: State = field(repr=False, compare=False)
    _results: tuple[tuple[Call, Success | Error], ...] = field(repr=False)


def cases_from(export: Export, *, agent: str | None = None) -> list[Case[Situation, Conduct, Any]]:
    """Make a case of each completed run in an export, which is given as to `replay`.

    With `agent`, only the runs that began with the agent of that name are taken, even as a sub-agent. Without
    it, those of the top threads are. Runs that were steered, and workflows, are left out. If no such run
    asked a model, it raises `UsageError` with the names of the agents that did.
    """
    return background.run(_cases_from(export, agent))


async def _cases_from(export: Export, agent: str | None) -> list[Case[Situation, Conduct, Any]]:
    async with Runtime(store=MEMORY) as copy:  # It has no agent, so nothing in it can run.
        threads = await copy.import_(await lines_of(export))
        names = {thread: await _agents_that_asked(copy, thread) for thread in threads}
        if agent is None:
            chosen = [x for x in threads if names[x] and (await copy.thread(x)).parent is None]
        else:
            chosen = [x for x in threads if agent in names[x]]
        if not chosen:
            whose = "a top thread" if agent is None else f"the agent {agent!r}"
            known = ", ".join(map(repr, sorted({name for each in names.values() for name in each})))
            remedy = (
                f"Give `agent=` one of these: {known}." if known else "Export a thread with an agent's run."
            )
            raise UsageError(f"In this export, no run of {whose} asked a model. {remedy}")
        return [case for thread in chosen for case in await _cases_of(copy, thread, agent)]


async def _agents_that_asked(copy: Runtime, thread: str) -> set[str]:
    """The agents that began those runs of the thread that asked a model."""
    names, current = set(), ""
    async for record in copy.events(thread, follow=False):
        if isinstance(record, r.RunStarted):
            current = record.agent or ""
        elif isinstance(record, r.ModelRequested):
            names.add(current)
    return names


async def _cases_of(copy: Runtime, thread: str, agent: str | None) -> list[Case[Situation, Conduct, Any]]:
    cases = []
    run_id, first, handoff = "", 0, 0
    for seq, record in enumerate([x async for x in copy.events(thread, follow=False)], 1):
        match record:
            case r.RunStarted():
                run_id, first, handoff = record.run_id if agent in (None, record.agent) else "", 0, 0
            case r.ModelRequested():
                first = first or seq
            case r.HandedOver():
                handoff = handoff or seq
            case r.RequestJoined() if first:  # Its answer is to a message that a candidate would not get.
                run_id = ""
            case r.RunEnded(reason=Reason.ANSWER) if first and record.run_id == run_id:
                situation = await _situation(copy._host.store, thread, first, handoff or seq)
                output = None if handoff else (await copy.result(run_id)).to_dict()["output"]
                expected = Conduct(output, tuple(call for call, _ in situation._results))
                cases.append(Case(name=f"{thread} {run_id}", inputs=situation, expected_output=expected))
    return cases


async def _situation(store: Store, thread: str, start_seq: int, end_seq: int) -> Situation:
    start, end = [(await journal.restore(store, thread, seq))[0] for seq in (start_seq, end_seq)]
    before = await for_caller(store, thread, await journal.conversation(store, thread, start))
    whole = await for_caller(store, thread, await journal.conversation(store, thread, end))
    calls = {x.id: x for turn in whole[len(before) :] for x in turn.calls if x.name not in _BUILT_IN}
    results: list[tuple[Call, Success | Error]] = []
    for result in (x for turn in whole for x in turn.results if x.call_id in calls):
        call, size = calls[result.call_id], Spools.of(end).sizes.get(result.call_id)
        # Of a long result, the conversation holds only a preview.
        text = await spool.read(store, thread, call.id, 0, size) if size else result.text
        given = Error(text) if result.is_error else Success({}, text, result.images)
        with suppress(ValueError):  # Arguments that are not JSON never made a call.
            results.append((Call(call.name, parse_arguments(call.arguments)), given))
    return Situation(tuple(before), start, tuple(results))


def dry_run(
    agent: AgentSpec[Any], *, fakes: Fakes | None = None
) -> Callable[[Situation], Awaitable[Conduct]]:
    """Make a task for `Dataset.evaluate`, which asks this agent's model and runs none of its tools.

    A call that the stored run made gets its recorded result or denial, and nobody is asked to approve it.
    Any other call gets what `fakes[tool](arguments)` returns, or else ends the run with an `error`.
    A handoff ends the run too. No rule, hook, verifier, handler, fallback model or provider's tool is used,
    but `Redact` applies. Validators and dynamic settings do run, and toolsets are asked for their tools.
    """
    if not isinstance(agent, AgentSpec) or agent.graph:
        raise UsageError("`dry_run` takes an Agent. Of a workflow, give each of its agents in turn.")
    agents = team.roster([agent])

    async def task(situation: Situation) -> Conduct:
        run = situation._state.run
        request = replace(
            run.request if run else RunRequest(), agent_id=agent.name, overrides=None, _lineage=None
        )
        loader = Loader(agents, LoadAgent("dry_run", run.id if run else "", request, None))
        if isinstance(loaded := await loader.evaluate(loader.contexts(situation._state)), AgentFailed):
            raise UsageError(loaded.error)
        recording, config = _Recording(loaded, situation, fakes or {}), loaded.config
        own = [spec for spec in config.tools if spec.offered == "always"]
        theirs = [replace(x, name=name_for_model(x.name)) for x in request.frontend_tools]
        stand_in: Agent[Any] = Agent(
            loaded.model(config.model),
            name="dry_run",
            instructions=config.instructions,
            tools=[_hollow(schema) for schema in (*(spec.schema for spec in own), *theirs)],
            tool_search=[spec.schema.name for spec in own if spec.is_searchable] or False,
            capabilities=[recording],
            limits=agent.limits,
            settings=agent.settings,
            context_window=agent.context_window,
        )
        stand_in.output = agent.output
        result = await stand_in.run(list(situation.messages), store=MEMORY)
        increment_eval_metric("tokens", result.usage.total_tokens)
        increment_eval_metric("cost", result.usage.cost or 0)
        if result.reason in (Reason.MODEL_ERROR, Reason.AGENT_ERROR, None):  # An outage is no wrong answer.
            raise StepwellError(f"The dry run could not finish. {result.error}")
        error = None if recording.is_handed_over else result.error
        return Conduct(result.to_dict()["output"], tuple(recording.calls), error)

    task.__name__ = agent.name or "agent"
    return task


def _hollow(schema: ToolSchema) -> Tool[..., Any]:
    """A tool with this schema and no code. `_Recording` answers its calls."""

    def nothing(**arguments: Any) -> None: ...

    made = Tool(nothing, name=schema.name)
    made.spec = replace(made.spec, schema=schema)
    return made


class _Recording(Capability):
    def __init__(self, loaded: Binding, situation: Situation, fakes: Fakes) -> None:
        self._real, self._fakes, self._left = loaded.tools, fakes, list(situation._results)
        self._redact = loaded.redact
        self._stop: Stop | None = None
        self.calls: list[Call] = []
        self.is_handed_over = False

    def before_model(self, ctx: Context[Any], request: object) -> Stop | None:
        return self._stop

    async def around_tool(self, ctx: Context[Any], arguments: dict[str, Json], call: Any) -> Any:
        if ctx.tool in _BUILT_IN:  # These are the stand-in's own, and read only its thread.
            return await call()
        made = Call(ctx.tool, arguments)
        valid = self._validated(made)
        same = [x for x in self._left if x[0] == made or self._validated(x[0]) == valid]
        self.calls.append(same[0][0] if same and isinstance(valid, Call) else made)
        if isinstance(valid, Error):
            return valid
        if ctx.tool in self._real and self._real[ctx.tool].spec.role == "handoff":
            self._stop, self.is_handed_over = Stop("It handed the thread over."), True
        elif same:
            if len(same) > 1:  # Results come in their recorded order, and the last one repeats.
                self._left.remove(same[0])
            return same[0][1]
        elif fake := self._fakes.get(ctx.tool):
            return await user_code.call(partial(fake, valid.arguments), is_async_callable(fake), None, ctx)
        else:
            self._stop = Stop(f"The stored run did not call {ctx.tool} with these arguments. Give it a fake.")
        return None

    def _validated(self, call: Call) -> Call | Error:
        """With its defaults filled in, so that two ways to write one call match."""
        try:
            real = self._real.get(call.tool)
            return Call(call.tool, real.bind(call.arguments, None).json) if real else call
        except ValueError as error:
            return Error(f"The call was not run: invalid arguments: {error}")
