"""Says where a server is. No error here quotes a value, since any of them may be a misplaced secret."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from stepwell.api.redaction import Redactor
from stepwell.errors import UsageError
from stepwell.toolsets.mcp.oauth_options import OAuth
from stepwell.toolsets.mcp.secrets.masking import Mask

Pathlike = str | os.PathLike[str]
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True)
class Target:
    """How to start or reach a server.

    Equal targets share a connection, so a `tools` function may build its servers anew for each run.
    """

    name: str
    command: str = field(default="", repr=False)
    args: tuple[str, ...] = field(default=(), repr=False)
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    cwd: str | None = field(default=None, repr=False)
    url: str = field(default="", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    oauth: OAuth | None = field(default=None, repr=False)

    @property
    def has_own_authorization(self) -> bool:
        """Whether its headers or its address fill the `Authorization` header, which a login would replace."""
        return "@" in urlsplit(self.url).netloc or any(
            key.lower() == "authorization" for key, _ in self.headers
        )

    @property
    def label(self) -> str:
        return f"MCP server {self.name!r}"

    @cached_property
    def mask(self) -> Mask:
        secret = self.oauth and self.oauth.client_secret
        settings = [*self.env, *self.headers, *([("client_secret", secret)] if secret else [])]
        return Mask(settings, self.args, self.url)

    @cached_property
    def redactors(self) -> set[Redactor]:
        """Those of the runs that have called it. What a server logs belongs to no one run."""
        return set()

    def for_logs(self, text: str, limit_characters: int | None = None) -> str:
        for redact in self.redactors.copy():  # Another thread may add one meanwhile.
            text = redact.or_hidden(text)
        return self.mask.text(text, limit_characters)


def child(
    name: str | None,
    command: Pathlike,
    args: Sequence[Pathlike],
    env: Mapping[str, str] | None,
    cwd: Pathlike | None,
) -> Target:
    if not (program := _checked_text("`command`", command)):
        raise UsageError("An MCP server's `command` is empty. Name the program that starts it.")
    if not isinstance(args, list | tuple):
        raise UsageError("An MCP server's `args` must be a list, with one item for each argument.")
    variables = _checked_pairs("env", env)
    for key, value in variables:
        if not key or "=" in key or "\0" in key + value:
            raise UsageError("An MCP server's `env` has an empty name, a name with `=`, or a NUL. Remove it.")
    return Target(
        name or Path(program).stem,
        program,
        tuple(_checked_text("every item of `args`", item) for item in args),
        variables,
        None if cwd is None else str(Path(_checked_text("`cwd`", cwd)).expanduser().absolute()),
    )


def remote(name: str | None, url: str, headers: Mapping[str, str] | None, oauth: OAuth | None) -> Target:
    try:
        parts = urlsplit(url := _checked_text("`url`", url).strip())
        host = parts.hostname if parts.scheme in ("http", "https") and parts.port != 0 else None
    except ValueError:
        host = None
    if not host:
        raise UsageError("An MCP server's `url` is not an HTTP address. Give one like https://host/mcp.")
    lines = tuple((key, value.strip()) for key, value in _checked_pairs("headers", headers))
    for key, value in lines:
        if not _HEADER_NAME.fullmatch(key):
            raise UsageError("An MCP server's `headers` has a name that HTTP forbids. Give {name: value}.")
        if not _HEADER_VALUE.fullmatch(value):
            raise UsageError(f"The header {key} holds a line break or a letter outside ASCII. Remove it.")
    if not isinstance(oauth, OAuth | None):
        raise UsageError("An MCP server's `oauth` must be an `OAuth(...)`. Import it from stepwell.mcp.")
    target = Target(name or host, url=url, headers=lines, oauth=oauth)
    if oauth and target.has_own_authorization:
        raise UsageError(
            "An MCP server has `oauth`, and also an Authorization header or a user in its `url`. Give one."
        )
    return target


def _checked_text(label: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise UsageError(f"For an MCP server, {label} must be text with no NUL. Write a number in quotes.")
    return text


def _checked_pairs(label: str, given: Mapping[str, str] | None) -> tuple[tuple[str, str], ...]:
    if given is None:
        return ()
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise UsageError(f"An MCP server's `{label}` must be a dict. Give {{name: value}}.")
    for key, value in given.items():
        if not isinstance(value, str):
            raise UsageError(
                f"`{label}[{key!r}]` of an MCP server is of type {type(value).__name__}. Give text."
            )
    return tuple(sorted(given.items()))
