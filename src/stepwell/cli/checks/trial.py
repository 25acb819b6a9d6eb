"""Runs one probe through ordinary agents, and notes what passes between them and the model."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from stepwell.cli.display.terminal import showing_results
from stepwell.errors import UsageError
from stepwell.kernel.format.config import Limits
from stepwell.kernel.format.messages import Citation, Message
from stepwell.kernel.format.model import Delta, ModelFault, ModelReply, ModelRequest, ModelSettings, Usage
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json, Value
from stepwell.models.protocol import Model, ModelError, OnDelta
from stepwell.runtime.agent import Agent

MAX_STEPS = 6
MAX_REPLY_TOKENS = 4096
Status = Literal["passed", "failed", "not_offered", "skipped"]


class Outcome(Value, frozen=True):
    status: Status
    detail: str = ""


class Finding(Value, frozen=True):
    probe: str
    status: Status
    detail: str
    warnings: tuple[str, ...]


class RunFailed(Exception):
    """A probe's run did not complete. The message has the provider's words, if it gave any."""


@dataclass
class Check:
    """What the probes of one command share."""

    model: Model
    file_search: dict[str, Json] | None
    usage: Usage = field(default_factory=Usage)
    replies: list[ModelReply] = field(default_factory=list)

    @property
    def citations(self) -> list[Citation]:
        return [each for reply in self.replies for each in reply.message.citations]


class Trial(logging.Handler):
    """One probe's record. A model says in its log what it has had to leave out, so that is heard too."""

    def __init__(self, check: Check) -> None:
        super().__init__()
        self.check, self.model = check, check.model
        self.requests: list[ModelRequest] = []
        self.replies: list[ModelReply] = []
        self.fault: ModelFault | None = None
        self.text_pieces = 0
        self.warnings: list[str] = []
        self.has_left_out_history = False
        """The model gave a warning after its first reply, when it had something of its own to send back."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING or hasattr(record, "is_repeated_warning")
        if is_warning and (message := record.getMessage()) not in self.warnings:
            self.warnings.append(message)
            self.has_left_out_history |= bool(self.replies)

    def agent(self, settings: ModelSettings | None = None, **options: Any) -> Agent[Any]:
        window = getattr(self.model, "context_window", None)
        max_tokens = min(MAX_REPLY_TOKENS, window // 4) if window else MAX_REPLY_TOKENS
        settings = replace(settings or ModelSettings(), max_tokens=max_tokens)
        return Agent(_Watched(self), settings=settings, limits=Limits(steps=MAX_STEPS), **options)

    async def ask(self, agent: Agent[Any], question: str | Message) -> RunResult[Any]:
        """Each agent has one thread, so a second question follows on from the first."""
        with showing_results():
            result = await agent.run(question, thread="check", store=":memory:")
        self.check.usage += result.usage
        if result.status != "completed":
            raise RunFailed(result.error or f"The run is {result.status}.")
        return result


class _Watched:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.name = trial.model.name

    def __getattr__(self, name: str) -> Any:
        """It has those of the protocol's optional members that the model has."""
        return getattr(self._trial.model, name)

    async def respond(self, request: ModelRequest, on_delta: OnDelta, /) -> ModelReply:
        trial = self._trial

        def count(piece: str | Delta) -> None:
            trial.text_pieces += isinstance(piece, str) or piece.channel == "text"
            on_delta(piece)

        trial.requests.append(request)
        try:
            reply = await trial.model.respond(request, count)
        except ModelError as error:
            trial.fault = error.fault
            raise
        trial.replies.append(reply)
        trial.check.replies.append(reply)
        return reply


Probe = Callable[[Trial], Awaitable[Outcome]]


async def run_probe(check: Check, name: str, probe: Probe) -> Finding:
    trial, log = Trial(check), logging.getLogger("stepwell.models")
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(trial)
    try:
        outcome = await probe(trial)
    except (RunFailed, UsageError) as error:
        outcome = Outcome("failed", str(error))
    finally:
        log.removeHandler(trial)
        log.setLevel(level)
    return Finding(name, outcome.status, outcome.detail, tuple(trial.warnings))
