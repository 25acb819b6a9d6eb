"""What the agent, as it is now, would do in a recorded state.

The answers come from the kernel's own rules. A rule is a generator, and its first record is its
answer; that record is never applied, so the state stays the recorded one.
"""

from functools import partial

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.actions import Candidate, CheckCalls, LoadAgent
from stepwell.kernel.assembly import features_for
from stepwell.kernel.calls import planning, recovery
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Loading, Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.features.children import budgets
from stepwell.kernel.features.output import answers
from stepwell.kernel.features.typed_input.feature import TypedInput
from stepwell.kernel.features.workflows import whole_runs
from stepwell.kernel.features.workflows.state import Graph
from stepwell.kernel.format.config import Config, Hook, Profile, ToolSpec, overlay
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ModelFault
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import Json
from stepwell.kernel.loop import limits, setup, turns
from stepwell.runtime.performers import loading
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.stream_rules.guard import Guard, RuleError
from stepwell.runtime.performers.tools import checking

_LOOKUP = "replay"


class CurrentAgent:
    """Stands for the agent in one run, or in the part of a run before or after a handoff."""

    def __init__(self, agents: dict[str, AgentSpec], state: State, run: Run) -> None:
        self._agents, self._state, self._run = agents, state, run
        self._binding: Binding | None = None
        self.config = Config(model="")
        self._warned = False
        self.tools: dict[str, ToolSpec] = {}
        self.profile = Profile()

    async def load(self) -> str | None:
        """Returns why the agent cannot be loaded, if it cannot."""
        run = self._run
        action = LoadAgent(
            _LOOKUP, run.id, run.request, self.profile.instructions if run.is_instructed else None
        )
        loader = loading.Loader(self._agents, action)
        loaded = await loader.evaluate(loader.contexts(self._state))
        if isinstance(loaded, i.AgentFailed):
            return loaded.error
        scope = Scope(self._state, features_for(self._state), lookup=Loading(id=_LOOKUP))
        answer = _first(setup.on_loaded(scope, i.AgentLoaded(_LOOKUP, loaded.config)))
        if isinstance(answer, r.RunEnded | r.Stalled):
            return answer.error
        self._binding, self.config, self.tools = loaded, loaded.config, scope.tools
        changes = answer.changes if isinstance(answer, r.Configured) else None
        self.profile = overlay(self._state.profile, changes)
        return None

    @property
    def _agent(self) -> AgentSpec:
        return self._agents[self._run.request.agent_id or ""]

    def _scope(self, now: float) -> Scope:
        state = replace(self._state, profile=self.profile)
        return Scope(state, features_for(state), now, config=self.config, tools=self.tools)

    def limit_met(self, *, is_verdict: bool = False) -> Reason | None:
        """The limit that would end the run before a model call.

        Today's agent warns of repeats at its own time.
        """
        run = replace(self._run, warned=self._warned and any(self._run.streaks))
        scope = self._scope(0)
        in_force = replace(scope.limits, steps=None) if is_verdict else scope.limits  # A judge takes none.
        over = limits.exceeded(run, in_force)
        if not over and budgets.holds_up(scope, run, "verdict" if is_verdict else "model"):
            over = budgets.exhausted(scope, replace(run, state=LoopState.WAITING_FOR_RESUME))
        self._warned = run.warned or _first(limits.warn_of_repeats(run, in_force)) is not None
        return over[0] if over else None

    def falls_back(self, fault: ModelFault, now: float) -> bool:
        answer = _first(
            turns.on_raised(self._scope(now), i.ModelRaised(self._run.model_call_id or "", fault))
        )
        return isinstance(answer, r.ModelFailed) and answer.fall_back

    def matches(self, reply: Message) -> list[i.StreamMatch]:
        """What the stream rules would do to this reply, other than report."""
        found: list[i.StreamMatch] = []
        try:
            rules = self._binding.stream_rules if self._binding else self._agent.stream_rules
            Guard(rules, found.append, is_typed=bool(self._agent.output)).whole(reply)
        except RuleError as error:
            found.append(i.StreamMatch(str(error), "stop"))
        return [match for match in found if match.action != "report"]

    def input_problem(self, now: float) -> str | None:
        scope = self._scope(now)
        return self._problem(_first(TypedInput().prepare(scope, self._run)))

    def _problem(self, check: object) -> str | None:
        if self._binding and isinstance(check, CheckCalls):
            return checking.finding_of(self._binding, check.calls[0]).problem
        return None

    def answer_problem(self, now: float) -> str | None:
        """Why the answer just given would be turned down, if it would."""
        scope = self._scope(now)
        if Graph.of(self._run).workflow:
            return self._problem(
                _first(whole_runs.take_step(scope, replace(self._run, state=LoopState.CONTINUE)))
            )
        written = next((call.written for call in self._run.calls.values() if call.tool == FINAL_TOOL), None)
        if written is None:
            check = _first(answers.check_text(scope, self._run))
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
        return _first(recovery.resolve(self._scope(now), self._run))

    async def judge(
        self,
        call: Call,
        recorded: dict[str, Json] | None,
        now: float,
        used: r.GrantUsed | None,
        *,
        is_hooked: bool = False,
    ) -> tuple[object, dict[str, Json] | None]:
        """The call's next record, or None if it is free to start in its turn, and any valid arguments.

        `used` names the grant that covered it. With `is_hooked` it goes no further than `before_tool`.
        """
        if self._binding is None:
            raise RuntimeError("The agent must be loaded first.")
        candidate = planning.candidate(call)
        if candidate.expected is None and recorded is not None:
            candidate = replace(candidate, expected=self._as_drawn(self._binding, candidate, recorded))
        views = tuple(features_for(self._state).rule_views(self._state, self._run))
        checked = await checking.check(
            self._binding,
            CheckCalls(_LOOKUP, (candidate,), views, self._state.untrusted is not None),
            self._binding.contexts(self._state),
            partial(self._grants, call, used),
        )
        scope = self._scope(now)
        # Whose turn it is stays as recorded.
        hooks: tuple[Hook, ...] = ("before_tool",) if is_hooked else ()
        profile = replace(
            self._state.profile, team=self.profile.team, phases=self.profile.phases, hooks=hooks
        )
        scope.state = replace(self._state, profile=profile)
        scope.features = features_for(scope.state)
        finding = checked.findings[0]
        valid = finding.problem is None and call.tool in self.tools
        answer = _first(planning.CheckingCalls().answer(scope, self._run, checked))
        return answer, finding.arguments if valid else None

    async def _grants(self, call: Call, used: r.GrantUsed | None) -> list[Grant]:
        """The grant may be gone by now, so it is made anew from the record that it covered this call."""
        if used is None:
            return []
        mark = self._state.untrusted.mark if self._state.untrusted else ""
        return [Grant(id=used.grant_id, tool=call.tool, root=self._state.thread, by=used.by, _mark=mark)]

    def _as_drawn(
        self, binding: Binding, call: Candidate, recorded: dict[str, Json]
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


def _first(moves: Moves) -> object:
    return next(iter(moves), None)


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
