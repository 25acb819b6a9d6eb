import gc
import os
import shutil
import signal
import tempfile
from functools import cache
from pathlib import Path
from zlib import crc32

import pytest
from hypothesis import settings

from stepwell import Runtime
from stepwell.cache import cache_directory
from stepwell.kernel.format.values import clean
from stepwell.stores.postgres.store import PostgresStore
from stepwell.stores.sqlite.store import SqliteStore
from tests.support import speed
from tests.support.postgres import Postgres, programs
from tests.support.runs import Shop

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

speed.keep_temporary_files_in_memory()
speed.load_certificates_on_demand()
speed.collect_garbage_less_often()

# A job that a script starts in the background ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

if "PYTEST_XDIST_WORKER" in os.environ:
    # llama.cpp's threads wait for each other, so several are far slower than one when the cores are busy.
    os.environ.setdefault("LLAMA_ARG_THREADS", "1")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test may reach the developer's store, model or account."""
    for name in ("STEPWELL_MODEL", "STEPWELL_APP", "STEPWELL_TOKEN", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("STEPWELL_STORE", str(tmp_path / "default-store" / "stepwell.db"))
    monkeypatch.setenv("STEPWELL_LOGINS", str(tmp_path / "logins"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Only the models that have been downloaded are shared with the developer's cache."""
    (models := cache_directory() / "models").mkdir(parents=True, exist_ok=True)
    (own := tmp_path_factory.mktemp("cache")).joinpath("models").symlink_to(models)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPWELL_CACHE", str(own))
        yield


@pytest.fixture(scope="session", autouse=True)
def _memory_is_given_back(request, tmp_path_factory):
    """pytest keeps the files of its last three runs. In memory, only those of a failed run are worth it."""
    yield
    if tempfile.gettempdir() != speed.DISK and not request.session.testsfailed:
        shutil.rmtree(tmp_path_factory.getbasetemp(), ignore_errors=True)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
async def runtime(shop, path):
    async with Runtime(shop.agent, store=path) as runtime:
        yield runtime


@pytest.fixture
async def journals_verify(store_kind, tmp_path):
    """After the test, every store that it made passes `verify`."""
    yield
    # Unlike `rglob`, `os.walk` passes over a folder that a workspace is removing meanwhile.
    for path in [Path(top, x) for top, _, names in os.walk(tmp_path) for x in names if x.endswith(".db")]:
        async with Runtime(store=path) as runtime:
            assert await runtime.verify() == []


@pytest.fixture(scope="session")
def postgres():
    """One server for each test process. A test that stops it starts one of its own."""
    if not programs():
        pytest.skip("Postgres is not installed")
    with Postgres(fsync="off") as server:
        yield server


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Put Postgres in the place of every store file.")


def pytest_xdist_auto_num_workers():
    return (os.cpu_count() or 1) * 3 // 2  # Many tests wait for a process or a timer.


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk every test and every module that they import.


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish():
    """pytest ends with a full collection. If a worker of xdist takes 5 seconds to end, it is sent SIGINT."""
    gc.freeze()


def pytest_generate_tests(metafunc):
    """Tests marked `each_store` run once more, with Postgres in the place of their store's file.

    Making a schema takes longer than most tests. So where the store matters little, `one_in` picks a sample.
    """
    marker = metafunc.definition.get_closest_marker
    if metafunc.config.getoption("--postgres"):
        metafunc.parametrize("store_kind", ["file" if marker("sqlite_only") else "postgres"], indirect=True)
    elif (each := marker("each_store")) and not marker("sqlite_only"):
        if crc32(metafunc.function.__name__.encode()) % each.kwargs.get("one_in", 1):
            return
        metafunc.parametrize("store_kind", ["file", "postgres"], indirect=True)


@pytest.fixture(autouse=True)
def store_kind(request, monkeypatch):
    if (kind := getattr(request, "param", "file")) == "postgres":
        server = request.getfixturevalue("postgres")
        url_of = cache(lambda path: server.new_store(takeover_seconds=3))

        def at(location, clock=None):
            (path := Path(location).resolve()).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("In Postgres.")
            return PostgresStore.at(url_of(path), clock)

        monkeypatch.setattr(SqliteStore, "at", at)
    return kind


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # A lone surrogate in a log cannot be sent from one test process to another.
    report.sections = [(name, clean(text)) for name, text in report.sections]
    if report.skipped and os.environ.get("STEPWELL_NO_SKIPS"):
        report.outcome = "failed"
    return report
