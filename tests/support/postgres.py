"""A real Postgres on loopback, which the tests start themselves."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from stepwell.stores.postgres.address import parse

QUICK_POOLER = {"server_login_retry": 1}
"""By default PgBouncer stays away for 15 seconds from a server that was down."""


def programs():
    """The folder with `initdb`, or None. Debian keeps it off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    folders = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in folders), key=lambda path: int(path.parent.name), default=None)


def pgbouncer():
    """The program, or None. Debian keeps it off a plain user's PATH."""
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _signal_all(processes, number):
    for process in processes:
        with suppress(ProcessLookupError):  # Its client had just left.
            os.kill(process, number)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """Use it in a `with`. `settings` are those of postgresql.conf.

    With STEPWELL_TEST_POOLER=transaction (or session), every new store is reached through a PgBouncer.
    """

    def __init__(self, *, standby_of=None, port=None, **settings):
        self._primary = standby_of
        self.port = self.store_port = port or free_port()
        self._stack = ExitStack()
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
        if self._primary:
            self._run("pg_basebackup", "-d", self._primary.address, "-R", "--checkpoint=fast", "--no-sync")
        else:
            self._run(
                "initdb", "--username=stepwell", "--auth=trust", "-E", "UTF8", "--no-locale", "--no-sync"
            )
        with (self.folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())
        self.start()
        if mode := os.environ.get("STEPWELL_TEST_POOLER"):
            self.store_port = self._stack.enter_context(self.pooler(pool_mode=mode, **QUICK_POOLER)).port
        return self

    def __exit__(self, *error):
        self._stack.close()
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

    def processes(self):
        """The postmaster, and then its children."""
        postmaster = int((self.folder / "data" / "postmaster.pid").read_text().split()[0])
        return [postmaster, *(pid for (pid,) in sql(self.address, "SELECT pid FROM pg_stat_activity"))]

    def kill(self):
        """SIGKILL for all of its processes, as when its machine is lost."""
        _signal_all(self.processes(), signal.SIGKILL)
        (self.folder / "data" / "postmaster.pid").unlink()

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def wait_for_standbys(self, names):
        """Set which standbys each commit waits for: "*" for any one, or "" for none."""
        sql(self.address, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        sql(self.address, "SELECT pg_reload_conf()")
        while sql(self.address, "SHOW synchronous_standby_names") != [(names,)]:
            time.sleep(0.01)

    @contextmanager
    def frozen(self, *, postmaster=True):
        """Its connections stay open, and nothing answers on them. With the postmaster, nor on new ones."""
        clients = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
        stopped = [pid for (pid,) in sql(self.address, f"{clients} AND pid != pg_backend_pid()")]
        if postmaster:
            stopped.append(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))
        try:
            _signal_all(stopped, signal.SIGSTOP)
            yield
        finally:
            _signal_all(stopped, signal.SIGCONT)

    def pooler(self, **settings):
        return Pooler(self.port, self.folder, self._user, **settings)

    @property
    def address(self):
        return _address(self.port)

    def new_store(self, **settings):
        """The URL of a store that does not exist yet."""
        return _new_store(self.store_port, settings)


class Pooler:
    """A PgBouncer in front of a server. Use it in a `with`. `settings` are those of pgbouncer.ini."""

    def __init__(self, server_port, folder, user, **settings):
        self.port, self._user = free_port(), user
        self.address = _address(self.port)
        self._file = folder / f"pooler-{self.port}.ini"
        self._settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            **settings,
        }
        self._write(server_port)

    def _write(self, server_port):
        self._file.write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server_port} user=stepwell\n"
            "[pgbouncer]\nauth_type = any\n"
            + "".join(f"{name} = {value}\n" for name, value in self._settings.items())
        )

    def __enter__(self):
        self._process = subprocess.Popen([pgbouncer(), "--quiet", self._file], user=self._user)
        while not _is_listening(self.port):
            assert self._process.poll() is None, "PgBouncer did not start."
            time.sleep(0.01)
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()

    def point_at(self, server):
        self._write(server.port)
        self._process.send_signal(signal.SIGHUP)

    def new_store(self, **settings):
        return _new_store(self.port, settings)


def _address(port):
    return f"postgresql://stepwell@127.0.0.1:{port}/postgres"


def _new_store(port, settings):
    settings = {"schema": f"test_{secrets.token_hex(6)}", **settings}
    return f"{_address(port)}?{'&'.join(f'{name}={value}' for name, value in settings.items())}"


def sql(url, statement, *values):
    """Reads or damages a store behind the runtime's back."""
    address = parse(str(url))
    with psycopg.connect(address.conninfo, autocommit=True) as db, ExitStack() as stack:
        is_pooled = db.execute("SELECT pg_backend_pid()").fetchone() != (db.info.backend_pid,)
        if is_pooled:
            stack.enter_context(db.transaction())
        db.execute("SELECT set_config('search_path', %s, %s)", (address.schema, is_pooled))
        cursor = db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []
