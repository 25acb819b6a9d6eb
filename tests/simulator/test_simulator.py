import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulator.dice import CHANCES, THEMES, Dice
from tests.simulator.mixes import MIXES
from tests.simulator.sabotage import SABOTAGES
from tests.simulator.sabotage.registry import seeds_to_try
from tests.simulator.simulation import simulate
from tests.simulator.tally import run_seeds

# These have what the first 300 lack. If they lose it, the tests search further seeds, which is only slower.
RARE_SEEDS = (394, 405, 418, 750, 820, 897, 1078, 2005)
SEEDS = (*range(300), *RARE_SEEDS)
FURTHER_SEEDS = range(300, 10_000)
HERE = Path(__file__).parent


def python(*arguments, hash_seed="0"):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=HERE.parent.parent, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def tally():
    return run_seeds(SEEDS)


@pytest.mark.timeout(600)  # It runs the seeds for all of its group.
@pytest.mark.xdist_group("tally")
def test_every_promise_holds_in_every_seed(tally):
    assert not tally.failures, "\n".join(map(str, tally.failures))


@pytest.mark.xdist_group("tally")
def test_every_fault_and_feature_occurs(tally):
    def occurs(name):
        """A rare one is looked for in further seeds of the themes that favour it."""
        further = (seed for seed in FURTHER_SEEDS if name in THEMES.get(Dice(seed).theme, ()))
        return tally.counts[name] or any(simulate(seed).counts[name] for seed in further)

    consequences = ("power cut loses commits", "displaced owner is fenced")
    assert [name for name in (*CHANCES, *consequences) if not occurs(name)] == []


@pytest.mark.xdist_group("tally")
@pytest.mark.parametrize("name", MIXES)
def test_every_mix_occurs(tally, name):
    further = (seed for seed in FURTHER_SEEDS if Dice(seed).theme == MIXES[name][1])
    assert tally.counts[name] or any(simulate(seed).counts[name] for seed in further)


@pytest.mark.parametrize("name", SABOTAGES)
def test_sabotage_is_caught(name):
    applied, checker, theme, first = SABOTAGES[name]
    with applied():
        reports = map(simulate, seeds_to_try(theme, first))
        caught = next((report for report in reports if checker in dict(report.violations)), None)
    assert caught, f"{checker} missed it"
    assert f"python -m tests.simulator --seed {caught.seed}" in str(caught)
    assert not simulate(caught.seed).violations


def test_a_seed_gives_the_same_run_whatever_the_hash_seed_or_the_seeds_before_it():
    script = "from tests.simulator.simulation import simulate\nfor s in {}: print(simulate(s).fingerprint)"
    forwards = python("-c", script.format(range(12)), hash_seed="1").stdout.split()
    backwards = python("-c", script.format(range(11, -1, -1)), hash_seed="2").stdout.split()
    assert len(set(forwards)) == 12
    assert forwards == backwards[::-1]


@pytest.mark.parametrize("seed", [7, 668], ids=["plain", "with a schedule"])
def test_a_replay_tells_the_same_run(capsys, seed):
    assert simulate(seed, verbose=True).fingerprint == simulate(seed).fingerprint
    assert '"kind":"run_ended"' in capsys.readouterr().out


def test_the_command_prints_a_summary():
    done = python("-m", "tests.simulator", "--start", "3", "--seeds", "2")
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(words in done.stdout for words in ("crash after a commit", "Unreached", "2 seeds", "0 failed"))


def test_checkers_import_nothing_of_stepwell():
    for path in (HERE / "evidence.py", HERE / "journals.py", *HERE.glob("checkers/*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "stepwell" not in ast.unparse(node), path
