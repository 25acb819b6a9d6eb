"""From a server's name for a tool to one that every provider takes."""

import hashlib
import re

from stepwell.kernel.format.model import TOOL_NAME

MAX_PREFIX_CHARACTERS = 32
PREFIX = re.compile(rf"[a-zA-Z0-9_-]{{0,{MAX_PREFIX_CHARACTERS}}}")
_MADE_HERE = re.compile(r".*--[0-9a-f]{12}")


def alias(prefix: str, name: str) -> str:
    """A function of this name alone, so no other tool that comes or goes can move or take it.

    Approvals and rules are tied to it. A name that looks like an alias gets one itself.
    """
    whole = prefix + name
    if TOOL_NAME.fullmatch(whole) and not _MADE_HERE.fullmatch(whole):
        return whole
    mark = hashlib.blake2b(whole.encode(errors="surrogatepass"), digest_size=6).hexdigest()
    return f"{readable(whole)[:50]}--{mark}"


def readable(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
