"""Keeps a store's password out of what the command prints."""

import re
from urllib.parse import unquote

# As libpq reads it: up to the first @, unless a / comes first.
_IN_USERINFO = re.compile(r"(://[^:@/]*):[^@/]*@")
_PARAMETER = re.compile(r"(?<=[?&])([^?&=]*)=[^&]*&?")
_SECRET_NAME = re.compile(r"password|secret|scram_")


def without_password(url: str) -> str:
    """It still names the same store, for whoever has the password in PGPASSWORD or ~/.pgpass."""
    bare = _IN_USERINFO.sub(r"\1@", url)
    safe = _PARAMETER.sub(lambda found: "" if _SECRET_NAME.search(unquote(found[1])) else found[0], bare)
    return bare if safe == bare else safe.rstrip("?&")
