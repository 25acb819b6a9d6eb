"""Commands to suggest, in a form that can be pasted into a shell."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from stepwell.cli.display import escaping
from stepwell.kernel.format.pending import DECISIONS, Answer, Pending


@dataclass
class Hints:
    store: str | None
    """The store's name without its password, or None if a command finds the store by itself."""
    app: str | None = None

    def command(self, verb: str, *arguments: str, **options: object) -> str:
        given = {name: value for name, value in {**options, "store": self.store}.items() if value is not None}
        flags = [
            word
            for name, values in given.items()
            for value in (values if isinstance(values, list) else [values])
            for word in (f"--{name.strip('_').replace('_', '-')}", *([] if value is True else [str(value)]))
        ]
        dashed = any(argument.startswith("-") for argument in arguments)
        words = [*flags, "--", *arguments] if dashed else [*arguments, *flags]
        return " ".join(["stepwell", verb, *map(_quote, words)])

    def run(self, **options: object) -> str:
        return self.command("run", self.app or "APP", **options)

    def signals(self, awaited: Iterable[tuple[str, str]]) -> list[str]:
        return [self.command("signal", thread, name, "VALUE", app=self.app) for thread, name in awaited]

    def decisions(self, item: Pending) -> list[str]:
        return [
            self.command(kind.__name__.lower(), item.id, *["VALUE"] * (kind is Answer), app=self.app)
            for kind in DECISIONS[item.kind]
        ]


def _quote(word: str) -> str:
    if os.name == "nt":
        return subprocess.list2cmdline([escaping.exact(word)])
    if not any(map(escaping.is_hidden, word)):
        return shlex.quote(word)
    # In these quotes, bash and zsh turn the escapes back into the bytes that must not be printed.
    spelled = (
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"
