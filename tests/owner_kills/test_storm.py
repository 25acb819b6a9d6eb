"""A very short round of what `make soak` does on both stores, and proof that the audit bites."""

import subprocess
import sys
from pathlib import Path

import pytest

from stepwell import Runtime
from tests.owner_kills import bill
from tests.owner_kills.audit import Audit
from tests.owner_kills.members import Setting


@pytest.mark.skipif(sys.platform != "linux", reason="Its workers are forked")
def test_budgets_usage_and_ticks_hold_through_kills():
    command = [sys.executable, "-m", "tests.owner_kills", "--seed", "1", "--owners", "1", "--kills", "3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "kills at a random moment: 3" in done.stdout.splitlines()


def test_the_audit_finds_a_call_too_many_and_a_tick_that_is_lost_or_repeated():
    audit = Audit()
    audit.budget("ann", 2.5, 3)
    audit.ticks(10, 1, 12, [10, 11])
    assert not audit.problems
    audit.budget("ann", 2.5, 4)
    audit.ticks(10, 1, 12, [11])
    audit.ticks(10, 1, 12, [10, 10])
    assert audit.problems == [
        "ann had a budget of 2.5 calls, and was served 4.",
        "2 ticks started 1 runs.",
        "The runs of the ticks [1] came early.",
    ]


async def test_the_audit_finds_usage_that_no_journal_holds(tmp_path):
    setting, audit = Setting(tmp_path, ":memory:", seed=1, owners=1), Audit()
    async with Runtime(setting.agent(), store=setting.store) as runtime:
        await runtime.run("ann", owner="ann", thread="t")
        await runtime.delete("t")
        await audit.usage(runtime, bill.calls(setting.bill))
    assert audit.problems == ["The journals of ann hold 0 calls, not (3000, 0.75)."]
