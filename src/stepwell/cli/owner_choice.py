"""Whose budget or caps a command changes. The default for all owners is never what a missing name means."""

from typing import Annotated

from typer import Argument, Option

from stepwell.cli.display import prompts
from stepwell.cli.display.terminal import Terminal
from stepwell.errors import UsageError

OwnerArgument = Annotated[str | None, Argument(metavar="OWNER", help="Whose it is.")]
Default = Annotated[
    bool, Option("--default", help="Instead of an OWNER: the default for all. It asks first.")
]
EVERYONE = "(default)"


def confirm(terminal: Terminal, owner: str | None, is_default: bool, action: str, yes: bool) -> bool:
    if (owner is not None) == is_default:
        raise UsageError("Give either an OWNER, or --default for all owners.")
    return not is_default or prompts.confirm(terminal, f"{action} for ALL owners", yes)
