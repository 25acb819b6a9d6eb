"""A real Postgres on loopback, which the tests start themselves."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from stepwell.stores.postgres.address import parse


def programs():
    """The folder with `initdb`, or None. Debian keeps it off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    folders = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in folders), key=lambda path: int(path.parent.name), default=None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """Use it in a `with`. `settings` are those of postgresql.conf."""

    def __init__(self, **settings):
        self.port = free_port()
        self._settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            **settings,
        }
        self._user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # It refuses root.

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="stepwell-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb", "--username=stepwell", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        with (self.folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())
        self.start()
        return self

    def __exit__(self, *error):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [programs() / program, "--pgdata", self.folder / "data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def stop(self, mode="fast"):
        """`immediate` is a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    @property
    def address(self):
        return f"postgresql://stepwell@127.0.0.1:{self.port}/postgres"

    def new_store(self, **settings):
        """The URL of a store that does not exist yet."""
        settings = {"schema": f"test_{secrets.token_hex(6)}", **settings}
        return f"{self.address}?{'&'.join(f'{name}={value}' for name, value in settings.items())}"


def sql(url, statement, *values):
    """Reads or damages a store behind the runtime's back."""
    address = parse(str(url))
    with psycopg.connect(address.conninfo, autocommit=True, options=f"-c search_path={address.schema}") as db:
        cursor = db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []
