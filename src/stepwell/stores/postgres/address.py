"""Parses a `postgresql://` URL into our own settings, and the rest, which goes to libpq."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle
from urllib.parse import unquote

from psycopg import Error
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stepwell.errors import UsageError

SERVER_TIMEOUT_SECONDS = 5.0
"""How long anything waits for a server that cannot be reached, or does not answer."""
RESERVED_CONNECTIONS = 3
"""One connection each is set aside for step commits, for heartbeats and for listening."""
_SCHEMA = re.compile(r"(?!pg_|public$)[a-z_][a-z0-9_]{0,62}")
_DEFAULTS = {"schema": "stepwell", "takeover_seconds": "30", "connections": "8"}


@dataclass(frozen=True)
class Address:
    conninfo: str = field(repr=False)
    name: str
    """The address as messages show it, without the password."""
    schema: str
    takeover_seconds: float
    """The longest that a dead holder's threads wait for a new holder. The times below derive from it."""
    connections: int

    @property
    def beat_seconds(self) -> float:
        return self.takeover_seconds / 6

    @property
    def silence_seconds(self) -> float:
        """A holder that has missed its heartbeats for this long is dead."""
        return self.takeover_seconds * 2 / 3

    @property
    def idle_seconds(self) -> float:
        """The server ends a transaction that is idle this long.

        It is shorter than `silence_seconds`, so a frozen process loses its locks before it counts as dead.
        """
        return self.takeover_seconds / 2


def parse(url: str) -> Address:
    base, _, query = url.partition("?")
    pairs = [(*map(unquote, pair.partition("=")[::2]), pair) for pair in query.split("&") if pair]
    ours = _DEFAULTS | {name: value for name, value, _ in pairs if name in _DEFAULTS}
    rest = "&".join(pair for name, _, pair in pairs if name not in _DEFAULTS)
    try:
        given = conninfo_to_dict(f"{base}?{rest}" if rest else base)
        # libpq would take the rest of a password for the host or the database, and name it in an error.
        is_split = "@" in query and "/" not in base.partition("://")[2]
        if (
            is_split
            or "\0" in url
            or any("@" in str(given.get(part, "")) for part in ("host", "port", "dbname"))
        ):
            raise ValueError
    except (Error, ValueError):  # libpq's message may quote the password.
        raise UsageError(
            "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any "
            f"@ : / ? or % in a part percent-encoded. After a `?` it takes {', '.join(_DEFAULTS)} and "
            "libpq's parameters."
        ) from None
    if not _SCHEMA.fullmatch(schema := ours["schema"]):
        raise UsageError(
            f"schema={schema!r} will not do for the store, which keeps to a schema of its own. Give up to 63 "
            "lower-case letters, digits and underscores, but not `public` or `pg_...`."
        )
    takeover = _number(ours, "takeover_seconds", 1, 3600)
    connections = int(_number(ours, "connections", RESERVED_CONNECTIONS + 1, 100))
    # Without these, a server that vanishes would be waited for until the system gives up, for hours.
    timeouts = {
        "connect_timeout": int(SERVER_TIMEOUT_SECONDS),
        "keepalives_idle": 10,
        "tcp_user_timeout": int(takeover * 1000),
    }
    defaults = {"fallback_application_name": "stepwell", "target_session_attrs": "read-write"}
    name = f"postgresql://{_hosts(given)}/{given.get('dbname', '')}?schema={schema}"
    conninfo = make_conninfo("", **{**timeouts, **defaults, **given, "client_encoding": "utf8"})
    return Address(conninfo, name, schema, takeover, connections)


def _hosts(given: Mapping[str, object]) -> str:
    """libpq lists the hosts and the ports apart, and takes a single port to be every host's."""
    hosts, ports = (str(given.get(part, "")).split(",") for part in ("host", "port"))
    return ",".join(f"{host}:{port}" if port else host for host, port in zip(hosts, cycle(ports)))


def _number(settings: dict[str, str], name: str, least: int, most: int) -> float:
    try:
        if least <= (number := float(settings[name])) <= most:
            return number
    except ValueError:
        pass
    raise UsageError(f"{name}={settings[name]!r} in the store's URL is out of range. Give {least} to {most}.")
