"""How a model is asked for a typed answer, and how often it may fail."""

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.inputs import Finding
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.features.output import answers
from stepwell.kernel.features.output.answers import OUTPUT_ATTEMPTS, Rejections
from stepwell.kernel.format.model import ModelRequest, ToolSchema
from stepwell.kernel.format.records import CallEnded, HandedOver, Noted, OutputAccepted
from stepwell.kernel.format.run_result import FINAL_TOOL

_FINAL_TOOL_DESCRIPTION = "Give your final answer. Call this alone, when all other work is done."


def _count(state: State, text: str) -> None:
    rejections = Rejections.of(state.active_run)
    rejections.count, rejections.latest = rejections.count + 1, text


def noted(state: State, record: Noted) -> None:
    if record.source == "output":
        _count(state, record.text)


def call_ended(state: State, record: CallEnded) -> None:
    if record.tool == FINAL_TOOL and record.status == "error":
        _count(state, record.text)


def start_over(state: State, record: OutputAccepted | HandedOver) -> None:
    if rejections := Rejections.peek(state.run):
        rejections.count = 0


class TypedOutput(Feature[Scope]):
    folds = {Noted: noted, CallEnded: call_ended, OutputAccepted: start_over, HandedOver: start_over}

    def is_used(self, state: State) -> bool:
        return bool(state.profile.output_schema)

    def hold_turn(self, scope: Scope, run: Run) -> Moves | None:
        return answers.give_up(scope, run) if Rejections.of(run).count >= OUTPUT_ATTEMPTS else None

    def shape_request(self, request: ModelRequest, state: State, run: Run) -> ModelRequest:
        schema = state.profile.output_schema or {}
        if state.profile.is_native(run.model_index):
            return replace(request, output_schema=schema)
        return replace(
            request, tools=(*request.tools, ToolSchema(FINAL_TOOL, _FINAL_TOOL_DESCRIPTION, schema))
        )

    def check_answer(self, scope: Scope, run: Run) -> Moves | None:
        return answers.check_text(scope, run) if answers.needs_check(scope, run) else None

    def judge_call(self, scope: Scope, run: Run, call: Call, finding: Finding) -> Moves | None:
        return answers.judge_call(scope, run, call, finding) if call.tool == FINAL_TOOL else None
