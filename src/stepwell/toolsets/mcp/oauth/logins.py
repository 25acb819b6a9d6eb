"""Says where a server's login is kept, and how a person makes one. It needs no SDK."""

import os
import re
import shlex
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from stepwell.cache import state_directory
from stepwell.errors import UsageError
from stepwell.toolsets.mcp.target import Target

_MAX_SCOPES_SHOWN = 20
# A server chooses the scopes, and a person pastes them into a shell. These characters are plain in any.
_PLAIN_SCOPE = re.compile(r"\w[\w.:/@+=-]{0,199}", re.A)
# Some services put a key in the path, so an address is shown only if its path is a few short words.
_PLAIN_URL = re.compile(r"https?://[\w.:\[\]-]+(/[a-z._-]{1,15}|/v?\d{1,2}){0,5}/?", re.A)


def folder(target: Target) -> Path:
    """Each server has a folder of its own, so one that has no login costs a request only a `stat`."""
    root = os.environ.get("STEPWELL_LOGINS") or state_directory() / "logins"
    try:
        return Path(root).expanduser().absolute() / sha256(target.url.encode()).hexdigest()[:32]
    except RuntimeError:
        raise UsageError("There is no home folder to keep logins in. Set STEPWELL_LOGINS.") from None


def exists(target: Target) -> bool:
    try:
        return folder(target).is_dir()
    except (OSError, UsageError):  # A server that needs no login must work for a user who has no home.
        return False


def remedy(target: Target, scopes: Sequence[str] = ()) -> str:
    is_plain = _PLAIN_URL.fullmatch(target.url) and target.mask.text(target.url) == target.url
    by_url = target.oauth is None and is_plain  # Only the app has a server's OAuth settings.
    words = [target.url] if by_url else ["APP", target.name]
    for scope in scopes[:_MAX_SCOPES_SHOWN]:
        words += ["--scope", scope] if _PLAIN_SCOPE.fullmatch(scope) else []
    command = target.mask.text(f"stepwell mcp login {shlex.join(words)}")
    return f"Run `{command}`{'' if by_url else ', where APP is the app that has this server'}."
