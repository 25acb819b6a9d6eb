"""One round of the storm that `python -m tests.pool` keeps up for minutes, and proof that the audit bites."""

from copy import deepcopy

import pytest

from tests.pool.storm import FAULTS, Storm

pytestmark = pytest.mark.xdist_group("pool")


async def test_a_round_of_every_fault_loses_and_repeats_nothing(pool):
    storm = Storm(pool, seed=1)
    await storm.run(0, FAULTS)
    evidence = await pool.audit()
    assert storm.takeovers
    assert all(storm.figures(evidence)[name] for name in ("approvals", "timers", "sub-agents"))

    repeated, lost = deepcopy(evidence), deepcopy(evidence)
    repeated.lines.append(next(line for line in evidence.events("start") if line["tool"] == "pay"))
    del lost.runs["j0"]
    assert any("started again" in problem for problem in repeated.problems())
    assert any("did not finish" in problem for problem in lost.problems())
