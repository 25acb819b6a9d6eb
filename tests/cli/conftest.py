import os
import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.cli.helpers import COMMAND, Screen


@pytest.fixture(autouse=True)
def _project(monkeypatch, tmp_path):
    """A folder with some apps in it, and no store yet."""
    for name in ("shop.py", "firm.py", "flows.py", "bank.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPWELL_STORE")
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def start():
    with ExitStack() as cleanup:

        def start(*arguments, **environment):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            child = subprocess.Popen([*COMMAND, *arguments], **pipes, text=True, env=os.environ | environment)
            cleanup.enter_context(child)
            cleanup.callback(child.kill)
            return child

        yield start


@pytest.fixture
def screen():
    with ExitStack() as cleanup:
        yield lambda *arguments, **environment: cleanup.enter_context(
            closing(Screen(*arguments, **environment))
        )
