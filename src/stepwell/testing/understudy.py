"""What the agent, as it is now, would do in a recorded state.

The answers come from the kernel's own rules. A rule is a generator, and its first record is its
answer; that record is never applied, so the state stays the recorded one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from stepwell.agent.context import Context
from stepwell.agent.spec import AgentSpec
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.actions import Candidate, CheckCalls, LoadAgent
from stepwell.kernel.config import Config, Profile, ToolSpec, overlay
from stepwell.kernel.messages import Message
from stepwell.kernel.model import ModelFault
from stepwell.kernel.rules import (
    answers,
    entry,
    inheritance,
    limits,
    planning,
    recovery,
    setup,
    sharing,
    turns,
    workflows,
)
from stepwell.kernel.run_result import FINAL_TOOL, Reason
from stepwell.kernel.scope import Scope
from stepwell.kernel.state import Call, Run, State
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import Json
from stepwell.runtime.performers import checking, loading
from stepwell.runtime.performers.guard import Guard, RuleError

_LOOKUP = "replay"


class Understudy:
    """For one run, or for its part up to or after a handoff."""

    def __init__(self, agents: dict[str, AgentSpec], state: State, run: Run) -> None:
        self._agents, self._state, self._run = agents, state, run
        self._binding: loading.Binding | None = None
        self.config = Config(model="")
        self._warned = False
        self.tools: dict[str, ToolSpec] = {}
        self.profile = Profile()

    async def load(self) -> str | None:
        """Returns why the agent cannot be loaded, if it cannot."""
        run = self._run
        action = LoadAgent(_LOOKUP, run.id, run.terms, self.profile.instructions if run.instructed else None)
        loaded = await loading.evaluate(self._agents, action, self._context())
        if isinstance(loaded, i.AgentFailed):
            return loaded.error
        scope = Scope(self._state, lookup_id=_LOOKUP)
        answer = next(setup.on_loaded(scope, i.AgentLoaded(_LOOKUP, loaded.config)), None)
        if isinstance(answer, r.RunEnded | r.Stalled):
            return answer.error
        self._binding, self.config, self.tools = loaded, loaded.config, scope.tools
        changes = answer.changes if isinstance(answer, r.Configured) else None
        self.profile = overlay(self._state.profile, changes)
        return None

    @property
    def _agent(self) -> AgentSpec:
        return self._agents[self._run.terms.agent_id or ""]

    @property
    def _context(self) -> Callable[..., Context[Any]]:
        state, run = self._state, self._run
        return partial(
            Context, thread=state.thread, run_id=run.id, _terms=run.terms, _exports=state.working_set
        )

    def _scope(self, now: float) -> Scope:
        state = replace(self._state, profile=self.profile)
        return Scope(state, now, config=self.config, tools=self.tools, lookup_id=_LOOKUP)

    def limit_met(self, *, is_verdict: bool = False) -> Reason | None:
        """Before a model call. The warning of repeats is this agent's own, and not the recorded one."""
        run = replace(self._run, warned=self._warned and any(self._run.streaks))
        scope = self._scope(0)
        in_force = replace(scope.limits, steps=None) if is_verdict else scope.limits  # A judge takes none.
        over = limits.exceeded(run, in_force)
        if not over and sharing.holds_up(scope, run, "verdict" if is_verdict else "model"):
            over = sharing.exhausted(scope, replace(run, state=LoopState.WAITING_FOR_RESUME))
        self._warned = run.warned or next(limits.warn_of_repeats(run, in_force), None) is not None
        return over[0] if over else None

    def falls_back(self, fault: ModelFault, now: float) -> bool:
        answer = next(
            turns.on_raised(self._scope(now), i.ModelRaised(self._run.request_id or "", fault)), None
        )
        return isinstance(answer, r.ModelFailed) and answer.fall_back

    def matches(self, reply: Message) -> list[i.StreamMatch]:
        """What the stream rules would do to this reply, other than report."""
        found: list[i.StreamMatch] = []
        try:
            Guard(self._agent.stream_rules, found.append, is_typed=bool(self._agent.output)).whole(reply)
        except RuleError as error:
            found.append(i.StreamMatch(str(error), "stop"))
        return [match for match in found if match.action != "report"]

    def input_problem(self, now: float) -> str | None:
        scope = self._scope(now)
        scope.lookup_id = None
        return self._problem(next(entry.prepare(scope, self._run, self.config), None))

    def _problem(self, check: object) -> str | None:
        if self._binding and isinstance(check, CheckCalls):
            return checking.check_at_once(self._binding, check).findings[0].problem
        return None

    def answer_problem(self, now: float) -> str | None:
        """Why the answer just given would be turned down, if it would."""
        scope = self._scope(now)
        scope.lookup_id = None
        if self._run.workflow:
            return self._problem(next(workflows.advance(scope, replace(self._run, state=LoopState.CONTINUE))))
        written = next((call.written for call in self._run.calls.values() if call.tool == FINAL_TOOL), None)
        if written is None:
            check = next(answers.check_text(scope, self._run), None)
            if not isinstance(check, CheckCalls):
                return "it is not JSON"
            written = check.calls[0].arguments
        try:
            if self._agent.output:
                self._agent.output.read(written)
        except ValueError as error:
            return str(error)
        return None

    def resolve(self, now: float) -> object:
        """What becomes of the first call whose outcome is unknown."""
        return next(recovery.resolve(self._scope(now), self._run), None)

    async def judge(
        self, call: Call, recorded: dict[str, Json] | None, now: float
    ) -> tuple[object, dict[str, Json] | None]:
        """The call's next record, or None if it is free to start in its turn, and any valid arguments."""
        if self._binding is None:
            raise RuntimeError("The agent must be loaded first.")
        candidate = planning.candidate(call)
        if candidate.expected is None and recorded is not None:
            candidate = replace(candidate, expected=self._as_drawn(self._binding, candidate, recorded))
        checked = await checking.check(
            self._binding,
            CheckCalls(_LOOKUP, (candidate,), inheritance.views(self._state, self._run)),
            self._context,
        )
        scope = self._scope(now)
        # Whose turn it is stays as recorded.
        profile = replace(self._state.profile, team=self.profile.team, phases=self.profile.phases)
        scope.state = replace(self._state, profile=profile)
        finding = checked.findings[0]
        valid = finding.problem is None and call.tool in self.tools
        return next(planning.on_checked(scope, checked), None), finding.arguments if valid else None

    def _as_drawn(
        self, binding: loading.Binding, call: Candidate, recorded: dict[str, Json]
    ) -> dict[str, Json] | None:
        """Today's arguments, but with the recorded value of each default that is drawn, such as an id."""
        if (tool := binding.tools.get(call.tool)) is None:
            return None
        try:
            first, second = (tool.bind(call.arguments, None, call.text).json for _ in range(2))
        except ValueError:
            return None
        same_schema = tool.spec.schema in (self._state.profile.tools or ())
        merged: dict[str, Json] = _merge(call.arguments, first, second, recorded, same_schema)
        return merged


_ABSENT = object()


def _merge(written: Json, first: Json, second: Json, recorded: Json, same_schema: bool) -> Json:
    # A fixed default is in the schema. So if that is the same, a default that differs was drawn.
    if recorded is _ABSENT:
        return first
    if written is _ABSENT and same_schema:
        return recorded
    if isinstance(first, dict | list) and type(first) is type(second) is type(recorded):
        keys = first if isinstance(first, dict) else range(len(first))
        parts = {
            key: _merge(_at(written, key), first[key], _at(second, key), _at(recorded, key), same_schema)
            for key in keys
        }
        return parts if isinstance(first, dict) else list(parts.values())
    return first if first == second else recorded


def _at(value: Json, key: str | int) -> Json:
    if isinstance(value, dict):
        return value.get(key, _ABSENT)
    if isinstance(value, list) and isinstance(key, int):
        return value[key] if key < len(value) else _ABSENT
    return value  # What was written in another form, such as text for a list, was written whole.
