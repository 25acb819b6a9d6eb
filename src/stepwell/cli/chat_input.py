"""Reads the messages of a chat, one to a line, and carries out the commands among them."""

import sys
from collections.abc import Callable, Iterator

from stepwell.cli import files
from stepwell.cli.display import escaping, wording
from stepwell.cli.display.terminal import Terminal
from stepwell.errors import UsageError
from stepwell.kernel.format.messages import File, Message


def messages(
    terminal: Terminal, attached: list[File], handle: Callable[[str, str], bool] | None = None
) -> Iterator[Message]:
    """`handle` gets each line's first word and its rest, and says whether it has dealt with the line."""
    lines = iter(lambda: terminal.ask("you> "), None) if terminal.can_ask else sys.stdin or ()
    for line in lines:
        if line.strip() in ("/exit", "/quit"):
            return
        word, _, rest = line.strip().partition(" ")
        if word == "/file" and terminal.can_ask:  # Lines from a pipe may be anyone's, so they name no file.
            attached = [*attached, *_attach(terminal, rest.strip())]
        elif word and not (handle and handle(word, rest.strip())):
            yield Message.user(line.rstrip("\r\n"), *attached)
            attached = []


def _attach(terminal: Terminal, name: str) -> list[File]:
    name = name.strip("'\"")  # A terminal quotes the path of a file that is dropped on it.
    try:
        file = files.attachment(name)
    except UsageError as error:
        terminal.err.line((escaping.exact(str(error)), "red"))
        return []
    terminal.err.line((f"{wording.attachment(file)} goes with your next message.", "dim"))
    return [file]
