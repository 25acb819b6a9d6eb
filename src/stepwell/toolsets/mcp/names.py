"""Turns a server's name for a tool into one that every provider accepts."""

import hashlib
import re

from stepwell.kernel.format.model import TOOL_NAME

MAX_PREFIX_CHARACTERS = 32
PREFIX = re.compile(rf"[a-zA-Z0-9_-]{{0,{MAX_PREFIX_CHARACTERS}}}")
_ALIAS = re.compile(r".*--[0-9a-f]{12}")


def alias(prefix: str, name: str) -> str:
    """Returns the name under which the model sees a tool.

    Approvals and rules are tied to the alias, so it depends on this name alone, and no other tool that comes
    or goes can change it. A name that already looks like an alias gets one too, so that it cannot take
    another tool's.
    """
    whole = prefix + name
    if TOOL_NAME.fullmatch(whole) and not _ALIAS.fullmatch(whole):
        return whole
    digest = hashlib.blake2b(whole.encode(errors="surrogatepass"), digest_size=6).hexdigest()
    return f"{readable(whole)[:50]}--{digest}"


def readable(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
