import json

from tests.cli.helpers import REFUND, ledger, posix_only, process, stepwell, waiting, words

pytestmark = posix_only
CHOICE = "[l]ater? "
CLEAR_LINE, END_OF_INPUT = "\x15", "\x04"


def test_each_approval_is_shown_and_decided_in_turn(screen):
    calls = [f"refund {json.dumps({'order': order})}" for order in ("A\x1b[2J\u202e", "B", "C", "D")]
    tty = screen("run", "shop.py", "\n".join(calls), "--thread", "t", "--by", "ann")
    tty.expect('{"order": "A\\u001b[2J\\u202e", "amount": 5}')
    tty.reply(CHOICE, "")
    tty.reply(CHOICE, "d")
    tty.reply("Reason (optional): ", "looks odd")
    tty.reply(CHOICE, "y")
    tty.reply(CHOICE, "e")
    tty.reply("arguments: ", CLEAR_LINE + "{oops")
    tty.expect("is not JSON")
    tty.reply(CHOICE, "edit")
    tty.reply("arguments: ", CLEAR_LINE + '{"order": "C", "amount": 1}')
    tty.reply(CHOICE, "l")
    assert (tty.finish(), ledger()) == (3, ["refund B 5", "refund C 1"])
    assert "stepwell approve" in tty.text and "\x1b[2J" not in tty.text
    assert "denied by ann: looks odd" in words(stepwell("show", "t").out)


def test_what_was_typed_before_the_question_does_not_approve(screen):
    tty = screen("run", "shop.py", REFUND)
    tty.type("y\n")
    tty.expect(CHOICE)
    tty.type(END_OF_INPUT)
    assert (tty.finish(), ledger()) == (3, [])


def test_neither_a_held_enter_nor_the_rest_of_a_paste_approves(screen):
    tty = screen("run", "shop.py", REFUND)
    tty.reply(CHOICE, "e")
    tty.reply("arguments: ", "")
    tty.expect("Nothing was changed")
    tty.reply(CHOICE, "e")
    tty.reply("arguments: ", CLEAR_LINE + "{\ny")
    tty.expect("is not JSON")
    tty.reply(CHOICE, "what?\na")
    tty.reply(CHOICE, "l")
    assert (tty.finish(), ledger()) == (3, [])


def test_a_decision_made_elsewhere_during_the_prompt_stands(screen):
    item = waiting()
    tty = screen("run", "shop.py", "--thread", "t")
    tty.expect(CHOICE)
    stepwell("deny", item)
    tty.type("a\n")
    assert (tty.finish(), ledger()) == (0, [])
    assert "decided already" in tty.text and "Done: The call was denied." in tty.text


def test_yes_does_not_settle_an_uncertain_call(screen):
    process("run", "shop.py", "crash", "--thread", "t")
    tty = screen("run", "shop.py", "--thread", "t")
    tty.reply(CHOICE, "y")
    tty.reply(CHOICE, "h")
    tty.reply("Its result: ", "it went through")
    assert (tty.finish(), ledger()) == (0, ["crash"])
    assert "Done: it went through" in tty.text


def test_chat_asks_a_tools_question_and_ctrl_c_says_how_to_come_back(screen):
    tty = screen("chat", "shop.py", "--thread", "t")
    tty.reply("you> ", "ask")
    tty.expect("Which size?")
    tty.reply(CHOICE, "a")
    tty.reply("Answer: ", "42")
    tty.expect("Done: '42'")
    tty.expect("you> ")
    tty.interrupt()
    assert tty.finish() == 130
    assert "stepwell chat shop.py --thread t" in tty.text and "Traceback" not in tty.text


def test_json_asks_nothing_even_on_a_terminal(screen):
    assert screen("run", "shop.py", REFUND, "--json").finish() == 3


def test_delete_asks_and_takes_no_for_an_answer(screen):
    waiting()
    for typed, status, left in (("", 1, 1), ("y", 0, 0)):
        tty = screen("delete", "t")
        tty.reply("[y/N] ", typed)
        assert (tty.finish(), len(stepwell("threads", "--json").json["threads"])) == (status, left)


def test_a_terminal_gets_colour_unless_no_color_is_set(screen):
    waiting()
    coloured, plain = screen("show", "t", NO_COLOR=""), screen("show", "t")
    assert (coloured.finish(), plain.finish()) == (0, 0)
    assert "\x1b[" in coloured.text and "\x1b" not in plain.text
