import json
from pathlib import Path

import pytest

from stepwell.cli.display.live import Live
from stepwell.cli.display.terminal import Terminal
from stepwell.runtime.streams.presentation.updates import CallResult, FromChild, TextDelta
from tests.cli.helpers import (
    HOSTILE,
    REFUND,
    assert_harmless,
    ledger,
    posix_only,
    process,
    stepwell,
    words,
)

DEEP_REFUND = f"lead clerk {REFUND}"


def tree(thread="t", *options):
    return stepwell("show", thread, "--json", *options).json["tree"]


def mail(addresses, *options):
    return stepwell("run", "flows.py:mailing", json.dumps(addresses), "--thread", "t", *options)


def test_a_grandchilds_item_names_its_agent_and_is_decided_at_the_root():
    waiting = stepwell("run", "firm.py", DEEP_REFUND, "--thread", "t")
    assert (waiting.status, waiting.out) == (3, "") and "queued" not in waiting.err
    assert "[lead] > clerk" in waiting.err
    assert "thread t asked by clerk" in words(stepwell("pending", "--thread", "t").out)
    assert "needs the agent 'desk'" in stepwell(*waiting.hint("approve")[:2], "--app", "firm.py:clerk").err
    recorded = stepwell(*waiting.hint("approve")[:2])
    assert recorded.hint("run") == ["run", "APP", "--thread", "t"]
    assert stepwell("show", "t").hint("run") == recorded.hint("run")
    done = stepwell("run", "firm.py", "--thread", "t")
    assert done.out == "desk got: lead got: clerk got: refunded A77 5\n"
    assert "[clerk] < refund: refunded A77 5" in done.err and ledger() == ["refund A77 5"]


@posix_only
def test_a_terminal_asks_about_a_childs_question(screen):
    terminal = screen("run", "firm.py", "lead clerk ask")
    terminal.expect("asked by   clerk")
    terminal.reply("[l]ater? ", "a")
    terminal.reply("Answer: ", "large")
    assert terminal.finish() == 0 and "desk got: lead got: clerk got: 'large'" in terminal.text


def test_show_draws_the_tree_and_its_totals_include_children():
    result = stepwell("run", "firm.py", DEEP_REFUND, "--thread", "t", "--json").json
    (item,), top = result["pending"], tree()
    lead = top["nodes"][0]["children"][0]
    assert (top["steps"], top["usage"]) == (3, result["usage"])
    assert lead["nodes"][0]["children"][0]["waits_for"] == [f"approval of refund ({item['id']})"]
    shown = stepwell("show", "t").out
    assert f"\n`- lead: waiting, thread {lead['thread']}, " in shown
    assert f"\n   `- clerk: waiting, thread {item['thread']}, " in shown
    assert "In all, with its children: 3 steps" in shown
    assert (
        f"a child of thread {lead['thread']}, in the tree of thread t" in stepwell("show", item["thread"]).out
    )
    assert [x["id"] for x in stepwell("threads", "--parent", "t", "--json").json["threads"]] == [
        lead["thread"]
    ]
    assert "Use --thread t" in stepwell("run", "firm.py", "hi", "--thread", lead["thread"]).err


def test_a_tree_is_cancelled_moved_and_removed_whole():
    child = stepwell("run", "firm.py", DEEP_REFUND, "--thread", "t", "--json").json["pending"][0]["thread"]
    stepwell("export", "t", "--output", "t.jsonl")
    assert len(stepwell("import", "t.jsonl", "--store", "copy.db").out.split()) == 3
    assert stepwell("cancel", "t", "--store", "copy.db", "--json").json["status"] == "cancelled"
    assert stepwell("prune", "--older-than", "0s", "--yes", "--store", "copy.db").out == "t\n"
    assert stepwell("runs", "--store", "copy.db", "--json").json["runs"] == []

    assert stepwell("cancel", child).hint("run") == ["run", "APP", "--thread", "t"]
    stepwell("worker", "firm.py", "--until-idle")
    assert tree()["status"] == "completed" and stepwell("verify").status == 0
    assert stepwell("delete", child, "--yes").status and "`- clerk: cancelled" in stepwell("show", "t").out
    assert [run["thread"] for run in stepwell("runs", "--json").json["runs"]] == ["t"]
    assert [run["thread"] for run in stepwell("runs", "--agent", "clerk", "--json").json["runs"]] == [child]
    assert "and all its children" in stepwell("delete", "t").err


def test_a_thread_that_was_handed_over_stays_so():
    talk = stepwell("chat", "firm.py", "--thread", "t", stdin="transfer_to_billing\nhello\n")
    assert "billing takes over" in talk.err and talk.out.endswith("billing heard: hello\n")
    assert stepwell("run", "firm.py:desk", "more", "--thread", "t").out == "billing heard: more\n"
    assert stepwell("run", "firm.py", "back", "--thread", "t", "--agent", "desk").out == "desk heard: back\n"


def test_only_those_that_nobody_leads_are_offered():
    assert "'mailing', 'shipping', 'echo', 'writer'. Choose" in stepwell("run", "flows.py", "hi").err


@pytest.mark.parametrize(
    ("prompt", "printed"), [("42", "42"), ("[not JSON", "[not JSON"), ('{"a":[1]}', '{"a": [1]}')]
)
def test_a_workflow_takes_text_or_json(prompt, printed):
    assert stepwell("run", "flows.py:echo", prompt).out == printed + "\n"


def test_only_a_workflow_that_reads_no_input_needs_no_prompt():
    assert stepwell("run", "flows.py:payment").status == 3
    assert "Give a PROMPT" in stepwell("run", "flows.py:echo").err


def test_a_workflow_takes_more_text_than_a_message_holds():
    text = "word " * 400_000
    assert process("run", "flows.py:echo", "-", stdin=text.encode()).out == text + "\n"


def test_a_large_map_is_counted_and_its_failures_run_again():
    failed = mail([f"bad{n}" if n == 30 else f"a{n}" for n in range(40)])
    assert failed.status == 1 and '[send[4]] < send: "a4"' in failed.err and "send[5]" not in failed.err
    shown = stepwell("show", "t").out
    assert "40 items: 39 completed, 1 failed" in shown and "`- send[30]: failed" in shown
    assert "node total: skipped, reduce total, after send" in shown
    assert "about further items" in shown and "send[20]" not in shown
    assert "send[20] completed" in stepwell("show", "t", "--full").out
    assert len(tree("t", "--full")["nodes"][0]["children"]) == 40
    Path("mended").touch()
    again = stepwell(*failed.hint("run"))
    assert again.out == "40\n" and again.err.count("> send") == 1
    assert tree()["nodes"][0]["counts"] == {"completed": 40}
    assert stepwell("run", "flows.py:mailing", "[]", "--retry-failed").status == 2


def test_the_hint_after_the_node_limit_covers_the_whole_map():
    failed = mail(list("abcdefgh"), "--max-nodes", "2", "--max-concurrency", "1")
    assert "node_limit" in failed.err and tree()["nodes"][0]["counts"] == {"completed": 2, "not started": 6}
    assert stepwell(*failed.hint("run")).out == "8\n"


def test_a_trees_limits_hold_and_a_continued_run_is_counted_once():
    assert "as deep as" in stepwell("run", "firm.py", "lead clerk hi", "--max-depth", "1").out
    failed = stepwell("run", "firm.py", "lead clerk hi", "--thread", "t", "--max-steps", "2")
    assert failed.hint("run")[-2:] == ["--max-steps", "4"]
    assert stepwell(*failed.hint("run"), "--json").json["usage"] == tree()["usage"]


def test_a_signal_reaches_a_workflow_inside_another():
    assert "Continue" not in stepwell("run", "flows.py:shipping", "tea").err
    waiting = stepwell("run", "flows.py:shipping", '{"item": "tea"}', "--thread", "t")
    shown = stepwell("show", "t").out
    assert 'input {"item": "tea"}' in words(shown) and "waits for the signal paid" in shown
    astray = stepwell("signal", "t", "paid")
    assert "kept until" in astray.err and astray.hint("signal") == waiting.hint("signal")[:4]
    assert stepwell(*waiting.hint("signal")).out == "clerk heard: 1 tea for VALUE\n"
    assert stepwell("signal", "none", "paid").status == 2


def test_milestones_are_shown_continued_and_approved():
    failed = stepwell("run", "flows.py:writer", "hi", "--thread", "t")
    assert "milestone draft failed, says a function: Rude." in failed.err
    Path("mended").touch()
    waiting = stepwell(*failed.hint("run"))
    assert "Approval needed: the milestone ship" in waiting.err
    assert stepwell(*waiting.hint("approve")).status == 0
    shown = words(stepwell("show", "t").out)
    assert "the milestone ship approved" in shown and "ship passed, says a person" in shown


def test_what_children_say_stays_text():
    talk = stepwell("run", "firm.py", f"lead clerk fail {json.dumps({'text': HOSTILE})}", "--thread", "u")
    for done in (talk, mail([f"bad {HOSTILE}"]), stepwell("show", "t", "--full"), stepwell("show", "u")):
        assert_harmless(done.out + done.err)


def test_a_child_in_the_background_does_not_break_up_its_parents_text(capsys):
    live = Live(terminal := Terminal(wants_json=False))
    terminal.out.is_terminal = True
    live.show(TextDelta("One ", 1, 0))
    live.show(FromChild("c", "clerk", TextDelta("mine", 1, 0)))
    live.show(FromChild("c", "clerk", CallResult("c1", "look", "seen")))
    live.show(TextDelta("line.", 1, 4))
    live.end_text()
    assert capsys.readouterr() == ("One line.\n", "  [clerk] < look: seen\n")
