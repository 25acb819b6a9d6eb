"""A workflow that is undone, as the command shows it."""

import json
from pathlib import Path

from tests.cli.helpers import ledger, stepwell, words


def nodes():
    return {x["id"]: x for x in stepwell("show", "t", "--json").json["tree"]["nodes"]}


def test_cancel_without_the_app_says_what_is_left_and_a_failed_step_waits():
    stepwell("run", "bank.py:trip", "--thread", "t")
    recorded = stepwell("cancel", "t")
    assert recorded.status == 0 and "stops once its work has been undone" in recorded.out
    Path("closed").touch()
    stuck = stepwell("run", "bank.py", "--thread", "t")
    assert stuck.status == 3 and "> release" in stuck.err and "The desk is closed." in words(stuck.err)
    assert nodes()["undo-room"]["status"] == "waiting"
    assert "node room is left as it is" in stepwell(*stuck.hint("deny")).err
    assert (nodes()["room"]["status"], nodes()["undo-room"]["status"], ledger()) == (
        "completed",
        "failed",
        [],
    )


def test_cancel_with_the_app_undoes_and_shows_the_first_few_steps():
    stepwell("run", "bank.py:tour", json.dumps(list("abcdef")), "--thread", "t")
    done = stepwell("cancel", "t", "--app", "bank.py")
    assert (done.status, len(ledger())) == (0, 6)
    assert "undoing the workflow" in done.err and done.err.count("undoing node seats[") == 5
    found = nodes()
    assert (found["seats"]["counts"], found["undo-seats"]["counts"]) == ({"undone": 6}, {"completed": 6})


def test_a_node_of_unknown_outcome_is_shown_as_settled_and_then_undone():
    stuck = stepwell("run", "bank.py:shaky", "--thread", "t")
    assert "finding out whether node card took effect" in stuck.err
    assert "node settle-card: waiting" in stepwell("show", "t").out
    assert "That waits for a person" in stepwell("cancel", "t").err
    assert "undoing node card" in stepwell(*stuck.hint("answer")).err
    statuses = {name: node["status"] for name, node in nodes().items()}
    assert statuses == {"card": "undone", "settle-card": "completed", "undo-card": "completed"}
