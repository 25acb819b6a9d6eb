"""The options that `run` and `chat` share, and the request that they stand for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from stepwell.cli import files, options
from stepwell.kernel.format.config import Limits, Overrides
from stepwell.kernel.format.files import File
from stepwell.kernel.format.request import OnBusy, RunRequest
from stepwell.models import resolve


@dataclass(frozen=True, kw_only=True)
class RunArguments:
    thread: Annotated[
        str | None, Option("--thread", metavar="ID", help="To continue or create. Default: a new one.")
    ] = None
    agent: Annotated[str | None, Option("--agent", metavar="NAME", help="Which of the app's agents.")] = None
    model: Annotated[
        str | None, Option("--model", metavar="SPEC", help="Instead of the agent's, as in openai:NAME.")
    ] = None
    file: Annotated[
        list[str] | None,
        Option("--file", metavar="PATH", help="A file or URL to go with the message. Repeat it for more."),
    ] = None
    metadata: Annotated[
        str | None, Option("--metadata", metavar="JSON", help="An object that tools can read.")
    ] = None
    owner: Annotated[str | None, Option("--owner", metavar="NAME", help="Whose thread it is.")] = None
    on_busy: Annotated[
        OnBusy,
        Option(
            "--on-busy",
            help="If the thread has an unfinished run: queue the message behind it, steer it, interrupt it, "
            "reject the message, or answer it as an aside with read-only tools.",
        ),
    ] = "queue"
    max_steps: Annotated[int | None, Option(min=1, metavar="N", help="Limit on model turns.")] = None
    max_tokens: Annotated[int | None, Option(min=1, metavar="N", help="Limit on tokens.")] = None
    max_cost: Annotated[float | None, Option(metavar="DOLLARS", help="Limit on cost.")] = None
    max_seconds: Annotated[
        float | None, Option(min=0.001, metavar="N", help="Limit on time in models and tools.")
    ] = None
    max_repeats: Annotated[
        int | None, Option(min=3, metavar="N", help="Limit on repeats of the same calls.")
    ] = None
    max_nodes: Annotated[int | None, Option(min=1, metavar="N", help="Limit on children started.")] = None
    max_depth: Annotated[int | None, Option(min=1, metavar="N", help="Limit on levels of children.")] = None
    max_concurrency: Annotated[
        int | None, Option(min=1, metavar="N", help="Limit on children at work at once.")
    ] = None

    def attachments(self) -> list[File]:
        return [files.attachment(name) for name in self.file or ()]

    def request(self, by: str | None) -> RunRequest:
        if self.model is not None:
            resolve(self.model)  # A misspelt one is then a usage error, and not a failed run.
        limits = Limits(
            steps=self.max_steps,
            tokens=self.max_tokens,
            cost=self.max_cost,
            seconds=self.max_seconds,
            repeats=self.max_repeats,
            nodes=self.max_nodes,
            depth=self.max_depth,
            concurrency=self.max_concurrency,
        )
        return RunRequest(
            self.thread,
            owner=self.owner,
            on_busy=self.on_busy,
            _senders=(by,) if by else (),
            metadata={} if self.metadata is None else options.json_object("--metadata", self.metadata),
            limits=None if limits == Limits() else limits,
            overrides=None if self.model is None else Overrides(model=self.model),
        )


def takes_run_arguments(command: Callable[..., int]) -> Callable[..., int]:
    """Typer has no groups of options. So it is shown the fields of `RunArguments` instead of `arguments`."""
    fields, signature = inspect.signature(RunArguments).parameters, inspect.signature(command)
    shown: list[inspect.Parameter] = []
    for name, parameter in signature.parameters.items():
        shown += fields.values() if name == "arguments" else [parameter]

    @wraps(command)
    def gathered(**given: Any) -> int:
        arguments = RunArguments(**{name: given.pop(name) for name in fields})
        return command(arguments=arguments, **given)

    gathered.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    gathered.__annotations__ = {x.name: x.annotation for x in shown}
    return gathered
