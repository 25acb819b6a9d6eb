"""The list of commands, and how each way of ending becomes a message and an exit status."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Annotated

import typer
from typer.main import get_command

from stepwell.cli.commands import (
    acp,
    budgets,
    caps,
    checking,
    coding,
    deciding,
    grants,
    maintenance,
    mcp,
    memory,
    reading,
    running,
    schedules,
    serving,
    usage,
    workspaces,
)
from stepwell.cli.display.terminal import OutputError, Terminal, escape_logs
from stepwell.cli.filters import FilteringCommand, ListingGroup
from stepwell.cli.invocation import Process
from stepwell.cli.loop import Interrupted, Loop
from stepwell.credentials import without_password
from stepwell.errors import StepwellError, UsageError
from stepwell.runtime.location import is_url
from stepwell.version import __version__

_COMMANDS = (
    running.run,
    running.chat,
    coding.code,
    running.worker,
    serving.serve,
    mcp.mcp,
    acp.acp,
    checking.check,
    reading.pending,
    deciding.approve,
    deciding.deny,
    deciding.answer,
    deciding.retry,
    deciding.signal,
    deciding.cancel,
    grants.grants,
    grants.revoke,
    reading.threads,
    reading.runs,
    reading.show,
    usage.usage,
    workspaces.files,
    workspaces.diff,
    workspaces.apply,
    workspaces.rewind,
    maintenance.fork,
    maintenance.export,
    maintenance.import_,
    maintenance.migrate,
    maintenance.verify,
    maintenance.delete,
    maintenance.prune,
    maintenance.erase,
)
_FILTERING = (
    reading.pending,
    reading.threads,
    reading.runs,
    grants.grants,
    usage.usage,
    maintenance.prune,
    maintenance.erase,
)


def _stepwell(
    ctx: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run durable LLM agents, decide what they wait for, and look after their threads.

    Exit status: 0 completed, 1 failed or cancelled, 2 usage, 3 waiting.
    """
    if version:
        ctx.obj.terminal.out.line(f"stepwell {__version__}")
        raise typer.Exit(0)
    if ctx.invoked_subcommand is None:
        ctx.obj.terminal.err.line(ctx.get_help())
        raise typer.Exit(2)


def _summary(command: Callable[..., int]) -> str:
    return (command.__doc__ or "").partition("\n")[0]


def _build() -> typer.Typer:
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["--help", "-h"]}
    )
    app.callback(invoke_without_command=True)(_stepwell)
    for command in _COMMANDS:
        kind = FilteringCommand if command in _FILTERING else mcp.Command if command is mcp.mcp else None
        app.command(command.__name__.rstrip("_"), short_help=_summary(command), cls=kind)(command)
    group = typer.Typer(rich_markup_mode=None, help=memory.HELP)
    for verb in memory.COMMANDS:
        group.command(verb.__name__.rstrip("_"), short_help=_summary(verb))(verb)
    app.add_typer(group, name="memory")
    for name, module in (("budgets", budgets), ("caps", caps), ("schedules", schedules)):
        group = typer.Typer(rich_markup_mode=None, help=module.HELP, cls=ListingGroup)
        for verb in module.COMMANDS:
            group.command(verb.__name__.rstrip("_"), short_help=_summary(verb), cls=FilteringCommand)(verb)
        app.add_typer(group, name=name)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    # `--json` is read here too, so that an error in the other arguments is reported as JSON.
    terminal = Terminal(wants_json="--json" in takewhile(lambda word: word != "--", arguments))
    escape_logs()
    try:
        with Loop() as loop:
            command = get_command(_build())
            return int(
                command.main(arguments, "stepwell", standalone_mode=False, obj=Process(terminal, loop))
            )
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "stepwell")
        message = error.format_message()
        stop = "" if message.endswith((".", "?", ")")) else "."
        return _fail(terminal, UsageError(f"{message}{stop} See `{path} --help`."), arguments)
    except (StepwellError, OSError) as error:
        return _fail(terminal, error, arguments)
    except Interrupted as interruption:
        if terminal.wants_json:
            terminal.document(
                status="interrupted", error="A signal stopped the command.", thread=terminal.thread
            )
        return interruption.exit_status


def _fail(terminal: Terminal, error: Exception, arguments: Sequence[str]) -> int:
    message = str(error)
    # A store's URL that is given without --store is quoted as a bad argument, with its password.
    for word in filter(is_url, arguments):
        message = message.replace(word, without_password(word))
    with suppress(OutputError):
        if terminal.wants_json:
            terminal.document(
                status="error", error=message, kind=type(error).__name__, thread=terminal.thread
            )
        else:
            terminal.err.line(("Error: ", "bold red"), message)
    return 2 if isinstance(error, UsageError) else 1
