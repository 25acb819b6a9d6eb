from pathlib import Path

import pytest

from tests.cli.helpers import HOSTILE, assert_harmless, posix_only, stepwell


def memory(*arguments):
    return stepwell("memory", *arguments)


def names(*arguments):
    return [record["name"] for record in memory(*arguments, "--json").json["memories"]]


def test_a_record_is_written_found_and_forgotten():
    flags = ["--kind", "preference", "--origin", "user", "--pinned", "--expires", "2d", "--json"]
    written = memory("remember", "ann", "drink", "Green tea.", *flags).json["memory"]
    assert (written["kind"], written["origin"], written["pinned"]) == ("preference", "user", True)
    assert written["expires_at"] - written["at"] == pytest.approx(2 * 86_400)
    assert memory("get", "ann", "drink", "--json").json == {"memory": written}
    assert "  Green tea.\n" in memory("recall", "ann", "tea?").out
    assert names("recall", "bob", "tea") == []
    assert memory("forget", "ann", "drink", "--json").json == {"forgotten": "drink"}
    for verb in ("get", "forget"):
        missing = memory(verb, "ann", "drink", "--json")
        assert (missing.status, missing.json["kind"]) == (2, "NotFound")


def test_semantic_finds_a_paraphrase():
    memory("remember", "ann", "a", "Owns a blue Volvo car.")
    assert names("recall", "ann", "which vehicle") == []
    assert names("recall", "ann", "which vehicle", "--semantic") == ["a"]


def test_stored_text_stays_text():
    content = f"{HOSTILE}\nplan  note, from the host"
    memory("remember", "ann", "a\u202eb", content, "--kind", "\u202e")
    listed = memory("list", "ann").out
    assert_harmless(listed)
    assert "[bold red]" in listed
    assert sum(not line.startswith("  ") for line in listed.splitlines()) == 1
    assert memory("list", "ann", "--json").json["memories"][0]["content"] == content


def test_a_cut_list_prints_the_command_for_the_next_page():
    for name in "abc":
        memory("remember", "ann", name, "x", *["--pinned"] * (name != "b"))
    following = memory("list", "ann", "--pinned", "--limit", "1").hint("memory list")
    page = stepwell(*following, "--json").json
    assert ([record["name"] for record in page["memories"]], page["next"]) == (["c"], None)


def test_clearing_needs_yes_when_there_is_nobody_to_ask():
    for scope in ("ann", "bob"):
        memory("remember", scope, "a", "x")
    refused = memory("clear", "ann")
    assert (refused.status, "--yes" in refused.err, names("list", "ann")) == (2, True, ["a"])
    assert memory("clear", "ann", "--yes", "--json").json == {"cleared": "ann"}
    assert (names("list", "ann"), names("list", "bob")) == ([], ["a"])


@posix_only
def test_clearing_asks_on_a_terminal(screen):
    memory("remember", "ann", "a", "x")
    terminal = screen("memory", "clear", "ann")
    terminal.reply("[y/N]", "n")
    assert (terminal.finish(), names("list", "ann")) == (1, ["a"])


@pytest.mark.parametrize(
    "rest", [[" "], ["\udcff"], ["x", "--origin", "model"], ["x", "--expires", "999999999999w"]], ids=ascii
)
def test_a_bad_record_is_a_usage_error(rest):
    assert memory("remember", "ann", "a", *rest).status == 2


def test_reading_makes_no_store():
    assert "There is no store" in memory("list", "ann").err
    assert not Path(".stepwell").exists()
