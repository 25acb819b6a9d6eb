"""Very short rounds of what `make soak` does 500 times, and proof that the audit bites."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from stepwell import Runtime
from tests.file_kills import audit, jobs
from tests.support.postgres import programs
from tests.support.workspaces import coder, do, fill, needs_bubblewrap

pytestmark = needs_bubblewrap


@pytest.mark.parametrize(
    ("options", "figure"),
    [
        ("--kills 3", "kills of a worker that held a thread: 3"),
        ("--kills 0 --postgres --freezes 1", "freezes between two writes of a command: 1"),
    ],
    ids=["sqlite", "postgres"],
)
def test_each_line_is_there_once_and_nobody_is_asked(options, figure):
    if "--postgres" in options and not programs():
        pytest.skip("Postgres is not installed")
    command = [sys.executable, "-m", "tests.file_kills", "--seed", "1", "--jobs", "1", *options.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert figure in done.stdout.splitlines()


@pytest.mark.parametrize("times", [0, 2])
async def test_the_audit_finds_a_line_that_is_lost_or_repeated(tmp_path, times):
    job = jobs.Job("j", "4000.1", dict(jobs.SOURCE))
    job.write()
    job.edit()
    async with Runtime(coder(fill(tmp_path / "source", jobs.SOURCE)), store=":memory:") as runtime:
        await do(runtime, job.steps[0], *[job.steps[1]] * times, thread="j")
        told, held = await audit.problems(runtime, job, Counter())
    assert "the model was told of other files" in told
    assert "list.txt holds" in held
