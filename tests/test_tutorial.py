"""The tutorial, followed in order: its Python goes into `shop.py`, and its commands print what it shows."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parent.parent / "docs/start/tutorial.md").read_text("utf-8")
RIGHT, WRONG = "ctx.idempotency_key", "ctx.run_id"


@pytest.mark.skipif(os.name != "posix", reason="the tutorial needs a POSIX shell")
def test_the_tutorial_can_be_followed(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STEPWELL_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    app, source, printed, statuses = tmp_path / "shop.py", "", "", []
    for prose, language, block in re.findall(r"(.*?)^```(\w+)\n(.*?)^```", PAGE, re.S | re.M):
        if language == "python":
            source += block
        if f"change `{RIGHT}` to `{WRONG}`" in prose:
            source = source.replace(RIGHT, WRONG, 1)
        app.write_text(source, "utf-8")
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
            if command.endswith(" ID"):
                command = command.replace("ID", re.search(r"\w+-p\d+", printed)[0])
            done = subprocess.run(
                ["sh", "-c", command], cwd=tmp_path, env=environment, input="", capture_output=True, text=True
            )
            printed = done.stdout + done.stderr
            assert all(piece in printed for piece in shown.strip().split("...")), (command, printed)
            statuses.append(done.returncode if done.returncode >= 0 else 128 - done.returncode)
    assert statuses == [3, 0, 0, 128 + signal.SIGKILL, 0, 0, 0, 0, 0, 1]
    assert len((tmp_path / "bank.txt").read_text().splitlines()) == 1
