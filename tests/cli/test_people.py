"""Grants, votes, asides, guards and redaction, from the command."""

import getpass
from pathlib import Path

import pytest

from stepwell.cli.display.terminal import Terminal
from tests.cli.helpers import HOSTILE, assert_harmless, ledger, stepwell, words

WIRE = 'wire {"euros": 5}'
CARD = "4000123412341234"


def waiting(agent, prompt=WIRE, *options, thread="t"):
    result = stepwell("run", f"bank.py:{agent}", prompt, "--thread", thread, "--json", *options).json
    return result["pending"][0]["id"]


@pytest.fixture
def person(monkeypatch):
    """Types these lines at the prompts, which it keeps. A function among them is called on the way."""

    def type_in(*lines):
        left, prompts = iter(lines), []

        def ask(terminal, prompt, draft=""):
            prompts.append(prompt)
            while callable(line := next(left, None)):
                line()
            return line

        monkeypatch.setattr(Terminal, "can_ask", property(lambda terminal: not terminal.wants_json))
        monkeypatch.setattr(Terminal, "drop_typed_ahead", lambda terminal: None)
        monkeypatch.setattr(Terminal, "ask", ask)
        return prompts

    return type_in


def test_a_grant_is_narrowed_widened_listed_and_revoked():
    item, owned = waiting("teller", WIRE, "--owner", "o"), ("--owner", "o")
    narrowed = ("--matching", "to", "--scope", "owner", "--expires-in", "2h")
    given = stepwell("approve", item, "--always", *narrowed, "--by", "ann")
    (grant,) = stepwell("grants", *owned, "--json").json["grants"]
    assert (grant["matching"], round(grant["expires_at"] - grant["at"])) == ({"to": "bob"}, 7200)
    assert 'wire with {"to": "bob"}, in o\'s threads with teller, until' in stepwell("grants").out
    covered = stepwell("run", "bank.py:teller", 'wire {"euros": 9}', *owned)
    assert covered.status == 0 and f"allowed by the grant {item}, which ann gave" in covered.err
    assert stepwell("run", "bank.py:teller", 'wire {"euros": 9, "to": "eve"}', *owned).status == 3
    assert stepwell(*given.hint("revoke")).status == 0
    assert stepwell("run", "bank.py:teller", WIRE, *owned).status == 3
    assert (stepwell("revoke", item).status, ledger()) == (2, ["wire 9 bob"])


def test_a_grant_that_cannot_be_given_decides_nothing():
    item = waiting("teller")
    for options, said in [
        (["--matching", "to"], "Add --always"),
        (["--always", "--matching", "too"], "The call has: 'euros', 'to'"),
        (["--always", "--scope", "owner"], "has no owner"),
        (["--always", "--expires-in", "soon"], "not a length of time"),
    ]:
        refused = stepwell("approve", item, *options)
        assert refused.status == 2 and said in refused.err
    assert item in stepwell("pending").out


@pytest.mark.parametrize(("which", "status"), [("t", 3), ("a", 0)])
def test_always_at_the_prompt_covers_these_values_or_any(person, which, status):
    prompts = person("w", which, "l")
    done = stepwell("run", "bank.py:teller", f'{WIRE}\n{WIRE}\nwire {{"euros": 6}}')
    assert "al[w]ays" in prompts[0] and "stepwell revoke" in done.err
    assert (done.status, ledger()[:2]) == (status, ["wire 5 bob"] * 2)


def test_the_sender_cannot_approve_and_a_vote_says_what_is_still_needed():
    item = waiting("board")
    assert "someone else must approve" in stepwell("approve", item).err
    voted = stepwell("approve", item, "--by", "bob")
    assert f"still open, and needs 1 more approval, from anyone but {getpass.getuser()}, bob" in voted.out
    assert stepwell("approve", item, "--by", "bob", "--json").json["still_open"]["votes"] == ["bob"]
    assert "approved by bob needs 1 more approval" in words(stepwell("pending").out)
    assert stepwell("approve", item, "--by", "cy", "--json").json["still_open"] is None


def test_a_voter_is_asked_once_and_is_not_offered_always(person):
    prompts = person("a", "a")
    first = stepwell("run", "bank.py:pair", WIRE, "--thread", "t", "--by", "ann")
    assert first.status == 3 and "ann has approved" in first.err
    assert "approved by ann needs 1 more approval, from bob or cy" in words(first.err)
    for by in ("ann", "eve"):
        assert stepwell("run", "bank.py", "--thread", "t", "--by", by).status == 3
    assert prompts == ["[a]pprove / [d]eny / [e]dit / [l]ater? "]
    assert (stepwell("run", "bank.py", "--thread", "t", "--by", "cy").status, ledger()) == (0, ["wire 5 bob"])


def test_an_aside_is_answered_and_the_item_stays():
    item = waiting("teller")
    done = stepwell("run", "bank.py", "Why?", "--thread", "t", "--on-busy", "aside")
    assert (done.status, done.out) == (0, "On the side: Why?\n") and "untouched" in done.err
    assert item in stepwell("pending").out


def test_chat_answers_on_the_side_until_the_others_have_decided(person):
    def vote():
        (item,) = stepwell("pending", "--json").json["pending"]
        for by in ("bob", "cy"):
            stepwell("approve", item["id"], "--by", by)

    prompts = person(WIRE, "Why?", "/continue", vote, "Thanks")
    done = stepwell("chat", "bank.py:board", "--by", "ann")
    assert (done.status, done.out) == (0, "On the side: Why?\nDone.\nYou said: Thanks\n")
    assert (set(prompts), ledger()) == ({"you> "}, ["wire 5 bob"])


def test_an_item_names_its_untrusted_sources():
    stepwell("run", "bank.py:private", "mail", "--thread", "t")
    assert "untrusted mail arguments" in words(stepwell("run", "bank.py", WIRE, "--thread", "t").err)


def test_what_a_guard_holds_back_is_shown_whole_and_cannot_be_edited(person):
    prompts = person("a", "a", "l")
    done = stepwell("run", "bank.py:guarded", f'look {{"text": "odd one"}}\n{HOSTILE}')
    said = words(done.err)
    assert "Approval needed: the input" in said and "tool look arguments" in said and "result odd one" in said
    assert "answer Done: odd one if denied" in said and done.out == ""
    assert set(prompts) == {"[a]pprove / [d]eny / [l]ater? "}
    assert_harmless(done.err)


def test_text_for_a_redacting_thread_needs_the_app():
    item = waiting("private", "ask")
    stepwell("run", "bank.py:trip", "--thread", "w")
    for command in (["answer", item, CARD], ["signal", "w", "paid", CARD]):
        refused = stepwell(*command)
        assert refused.status == 2 and "Add --app APP" in refused.err
        assert "[redacted]" in stepwell(*command, "--app", "bank.py").out
    for options, said in (
        ([], "cancelled by a: It was"),
        (["--app", "bank.py"], "cancelled by a: [redacted]"),
    ):
        waiting("private", "ask", thread=said)
        assert stepwell("cancel", said, "--reason", CARD, "--by", "a", *options).status == 0
        assert said in words(stepwell("show", said).out).partition("stopping")[2]
    assert not any(
        CARD.encode() in file.read_bytes() for file in Path(".stepwell").glob("*.db*") if file.is_file()
    )
