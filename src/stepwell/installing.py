"""The command that adds an extra, from the source that Stepwell was installed from (PEP 610)."""

import json
import shlex
import sys
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname


def command_for(extra: str) -> str | None:
    """Returns None if the installer recorded no source, or if that source cannot be used again."""
    try:
        installed = metadata.distribution("stepwell")
        arguments = _arguments(json.loads(installed.read_text("direct_url.json") or "{}"), extra)
    except (metadata.PackageNotFoundError, OSError, ValueError, LookupError, TypeError):
        return None
    if not arguments:
        return None
    # The interpreter is named, since a bare `pip` may belong to another environment. uv's have no pip.
    is_uv = (installed.read_text("INSTALLER") or "").strip() == "uv"
    python = sys.executable or "python"
    installer = ["uv", "pip", "install", "--python", python] if is_uv else [python, "-m", "pip", "install"]
    return " ".join(map(_quoted, [*installer, *arguments]))


def _arguments(origin: dict[str, Any], extra: str) -> list[str]:
    url = urlsplit(origin["url"])
    folder, vcs = origin.get("subdirectory", ""), origin.get("vcs_info")
    if url.scheme == "file":
        if not (path := Path(url2pathname(url.path))).exists():
            return []
        if "dir_info" in origin:
            editable = ["-e"] if origin["dir_info"].get("editable") else []
            return [*editable, f"{path / folder}[{extra}]"]
        if not (vcs or folder):
            return [f"{path}[{extra}]"]
    if url.query:  # It may hold a signature, and the address would not work without it.
        return []
    user, _, host = url.netloc.rpartition("@")
    # A token may stand in the user's place, so only git's usual user is kept. pip 23 needs a host.
    address = f"{url.scheme}://{'git@' if user == 'git' else ''}{host or 'localhost'}{url.path}"
    if vcs:
        address = f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
    return [f"stepwell[{extra}] @ {address}" + (f"#subdirectory={folder}" if folder else "")]


def _quoted(word: str) -> str:
    if sys.platform == "win32":
        return f'"{word}"' if " " in word or "[" in word else word
    return shlex.quote(word)
