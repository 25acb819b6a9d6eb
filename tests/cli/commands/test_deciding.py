import getpass
import json
from pathlib import Path

import pytest

from tests.cli.helpers import REFUND, assert_harmless, ledger, process, stepwell, waiting, words


def test_without_an_app_a_decision_is_only_recorded():
    item = waiting()
    done = stepwell("approve", item)
    assert (done.status, done.out, ledger()) == (0, f"Recorded: refund approved by {getpass.getuser()}\n", [])
    assert stepwell("approve", item, "--json").json["status"] == "recorded"
    assert stepwell("run", "shop.py", "--thread", "t").out == "Done: refunded A77 5\n"
    assert ledger() == ["refund A77 5"]


def test_the_app_may_come_from_the_environment(monkeypatch):
    item = waiting()
    monkeypatch.setenv("STEPWELL_APP", "shop.py")
    done = stepwell("approve", item, "--arguments", '{"order": "B1", "amount": 2}', "--by", "ann")
    assert (done.status, ledger()) == (0, ["refund B1 2"]) and done.out.endswith("refunded B1 2\n")
    assert "approved by ann" in done.err and '> refund {"order": "B1", "amount": 2}' in done.err


def test_the_wrong_app_decides_nothing_and_can_be_switched_off(monkeypatch):
    item = waiting()
    Path("other.py").write_text("from stepwell import Agent\nagent = Agent(name='other')")
    monkeypatch.setenv("STEPWELL_APP", "other.py")
    refused = stepwell("approve", item)
    assert refused.status == 2 and "Nothing was decided" in refused.err
    assert stepwell("deny", item, "--app=").status == 0


def test_a_denial_reaches_the_model_and_a_later_approval_loses():
    item = waiting()
    assert "too much" in stepwell("deny", item, "--reason", "too much", "--app", "shop.py").out
    late = stepwell("approve", item, "--json")
    assert (late.status, late.json["kind"], ledger()) == (1, "AlreadyDecided", [])


def test_deciding_one_of_two_items_leaves_the_run_waiting():
    first = waiting(f'{REFUND}\nrefund {{"order": "B1"}}')
    done = stepwell("approve", first, "--app", "shop.py", "--json")
    assert done.status == 3 and [item["arguments"]["order"] for item in done.json["pending"]] == ["B1"]


@pytest.mark.parametrize(
    ("arguments", "seen"), [(["42"], "'42'"), (["42", "--as-json"], "42"), (["--", "-5"], "'-5'")]
)
def test_an_answer_is_text_unless_it_is_said_to_be_json(arguments, seen):
    assert stepwell("answer", waiting("ask"), "--app", "shop.py", *arguments).out == f"Done: {seen}\n"


def test_an_uncertain_call_is_retried_and_never_approved():
    assert process("run", "shop.py", "crash", "--thread", "t").status == 9
    assert "its process has died" in stepwell("show", "t").out
    found = stepwell("run", "shop.py", "--thread", "t")
    assert found.status == 3 and "Outcome unknown: crash" in found.err and "stepwell approve" not in found.err
    assert stepwell("approve", found.hint("retry")[1]).status == 2
    assert stepwell(*found.hint("retry")).out == "Done: survived\n"
    assert "recovery the last process died" in words(stepwell("show", "t").out)


def test_pending_shows_all_of_the_arguments_with_nothing_hidden():
    order = "é\x1b[1A\u202e\u200b\u00a0\u3164\ufe0f\U000e0041\x7f\n[red]  " + "x" * 5000
    waiting(f"refund {json.dumps({'order': order})}")
    shown = stepwell("pending").out
    assert json.loads(shown.partition("arguments")[2]) == {"order": order, "amount": 5}
    assert "é" in shown and shown.replace("é", "").isascii()
    assert_harmless(shown)


def test_cancel_ends_a_waiting_run_and_says_when_there_was_nothing_to_stop():
    waiting()
    done = stepwell("cancel", "t", "--reason", "a mistake", "--by", "ann", "--json")
    assert (done.status, done.json["status"]) == (0, "cancelled")
    assert "cancelled by ann: a mistake" in words(stepwell("show", "t").out)
    assert stepwell("run", "shop.py", "--thread", "t").status == 1
    run_id = stepwell("run", "shop.py", "hi", "--json").json["run_id"]
    assert "was not cancelled: it is completed" in stepwell("cancel", "--run", run_id).out
