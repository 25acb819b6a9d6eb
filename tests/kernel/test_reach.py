"""The scenarios enter every loop state, make every move of the table, and ask for every kind of action.

This reads their text, which `test_scenarios.py` holds to what the kernel does.
"""

import re
from itertools import pairwise
from pathlib import Path
from typing import get_args

from stepwell import LoopState
from stepwell.kernel import TRANSITIONS, Action

TEXTS = [path.read_text("utf-8") for path in (Path(__file__).parent / "scenarios").glob("*.txt")]
PATHS = [re.findall(r" -> (\w+)(?=(?: -> \w+)*$)", text, re.MULTILINE) for text in TEXTS]

NEVER_MADE = {
    # The table lets any run be cancelled, but no cancel finds one in these states.
    ("ProviderProjection", "Cancelled"),  # The record that enters it also leaves it.
    ("StreamIntervention", "Cancelled"),  # The input that enters it also leaves it.
    ("ModelStreaming", "Cancelled"),  # A request is out, so the way is through Interrupted.
}


def test_every_state_is_entered():
    assert {state for path in PATHS for state in path} == {state.contract_name for state in LoopState}


def test_every_move_is_made_that_can_be():
    table = {(here.contract_name, there.contract_name) for here in LoopState for there in TRANSITIONS[here]}
    assert table - {move for path in PATHS for move in pairwise(path)} == NEVER_MADE


def test_every_kind_of_action_is_asked_for():
    asked = {name for text in TEXTS for name in re.findall(r"^  ! (\w+)", text, re.MULTILINE)}
    assert asked == {kind.__name__ for kind in get_args(Action)}
