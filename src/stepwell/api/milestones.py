"""The phases of a run, and how each is verified."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell.api.context import Context
from stepwell.api.functions.introspection import takes
from stepwell.errors import UsageError
from stepwell.kernel.format import config
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.kernel.format.values import clean
from stepwell.models import Model

MAX_MILESTONES = 100
Word = str | os.PathLike[str]
Folder = Word | Callable[[Context[Any]], Word]


@dataclass(frozen=True)
class Verifier:
    """Checks a milestone. Make one with `function`, `command`, `model` or `person`.

    After a crash it may be asked again.
    """

    kind: config.Verifier
    check: Callable[..., Any] | None = None
    arguments: tuple[str, ...] = ()
    cwd: Folder | None = None
    timeout_seconds: float = 0.0
    judge: str | Model | None = None

    @classmethod
    def function(cls, check: Callable[..., Any], *, timeout: float = 60) -> "Verifier":
        """Verify with `check(ctx, answer)`, which returns True to pass, or a text that says why not."""
        if not takes(check, 2):
            raise UsageError(f"A verifier must take `(ctx, answer)`, and {check!r} does not.")
        return cls("function", check, timeout_seconds=_seconds(timeout))

    @classmethod
    def command(
        cls, arguments: Sequence[Word], *, timeout: float = 600, cwd: Folder | None = None
    ) -> "Verifier":
        """Verify with a program, which passes by exiting 0. No shell reads the arguments.

        `cwd` may be a function of the context.

        With a `Workspace`, it runs in the sandbox on the thread's files, `cwd` starts at their top, and its
        changes are not kept. Otherwise it runs on the host, unconfined. There a timeout or a cancel kills
        its process group, and if Stepwell itself is killed, the command runs on to its end.
        """
        is_list = isinstance(arguments, list | tuple) and all(
            isinstance(x, str | os.PathLike) for x in arguments
        )
        if not (is_list and arguments):
            raise UsageError(f"A command is a list, such as ['pytest', '-q'], and not {arguments!r:.80}.")
        return cls("command", None, tuple(os.fspath(x) for x in arguments), cwd, _seconds(timeout))

    @classmethod
    def model(cls, judge: str | Model | None = None) -> "Verifier":
        """A model reads the criteria and the work. By default it is the agent's own.

        It is shown the task, the latest turns, the evidence and the answer, and its usage counts against the
        limits. An unclear verdict is asked for again, and uses no attempt. After three of those, the run
        fails with `model_error`.
        """
        return cls("model", judge=judge)

    @classmethod
    def person(cls) -> "Verifier":
        """The run waits on an approval. The reason of a `Deny` goes to the model."""
        return cls("person")


def _seconds(timeout: float) -> float:
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise UsageError(f"timeout={timeout!r} is not a positive number of seconds. Give one, or omit it.")
    return timeout


class Milestone:
    """A phase that must be verified before the run can complete. Every run starts at the first one.

    With an `output_type`, only the last phase needs a typed answer, which its verifier gets as JSON. If a
    message comes in while the last phase is being verified, that phase begins again.

    Args:
        criteria: Tells the model, and a judge, when the phase is done.
        verifier: A `Verifier`, or a function for `Verifier.function`. By default the model judges.
        evidence: Keys that tools must have exported during this phase.
        unlocks: Patterns of the tools and sub-agents that are refused until it has passed.
        attempts: How often it may fail before the run does. `continue_run_id` gives as many again.
    """

    def __init__(
        self,
        id: str,
        criteria: str,
        verifier: Verifier | Callable[..., Any] | None = None,
        *,
        evidence: Sequence[str] = (),
        unlocks: Sequence[str] = (),
        attempts: int = 3,
    ) -> None:
        check_id("A milestone's id", id)
        if not isinstance(criteria, str) or not criteria.strip():
            raise UsageError(f"The milestone {id!r} needs `criteria`: text that says when it is done.")
        check_value("evidence", evidence, list[str])
        check_value("unlocks", unlocks, list[str])
        if type(attempts) is not int or attempts < 1:
            raise UsageError(f"attempts={attempts!r} is not a positive whole number. Give one, or omit it.")
        if callable(verifier):
            verifier = Verifier.function(verifier)
        if not isinstance(verifier, Verifier | None):
            raise UsageError(
                f"{verifier!r:.80} is not a verifier. Use a function, or `Verifier.command(...)`."
            )
        self.id, self.criteria, self.verifier = id, clean(criteria), verifier or Verifier.model()
        self.evidence, self.unlocks, self.attempts = tuple(evidence), tuple(unlocks), attempts

    def phase(self, judge: str) -> config.Phase:
        kind = self.verifier.kind
        return config.Phase(self.id, self.criteria, kind, judge, self.evidence, self.unlocks, self.attempts)


def check_milestones(given: Sequence[Milestone]) -> tuple[Milestone, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(x, Milestone) for x in given):
        raise UsageError("`milestones` must be a list of `Milestone(...)`.")
    if len({milestone.id for milestone in given}) < len(given) or len(given) > MAX_MILESTONES:
        raise UsageError(f"An agent may have up to {MAX_MILESTONES} milestones, each with an id of its own.")
    return tuple(given)
