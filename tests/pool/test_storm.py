"""A short form of `python -m tests.pool`, and proof that the audit bites."""

from copy import deepcopy

import pytest

from tests.pool.storm import Storm

pytestmark = pytest.mark.xdist_group("pool")


async def test_a_round_of_mixed_faults_loses_and_repeats_nothing(pool):
    storm = Storm(pool, seed=1)
    await storm.run(0, ["kill", "freeze_in_commit", "cut", "deafen", "restart"])
    evidence = await pool.audit()
    assert storm.takeovers
    assert all(storm.figures(evidence)[name] for name in ("approvals", "timers", "sub-agents"))

    repeated, lost = deepcopy(evidence), deepcopy(evidence)
    repeated.lines.append(next(line for line in evidence.events("start") if line["tool"] == "pay"))
    del lost.runs["j0"]
    assert any("started again" in problem for problem in repeated.problems())
    assert any("did not finish" in problem for problem in lost.problems())
