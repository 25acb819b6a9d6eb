"""Files, a provider's tools and sources, in `run`, `chat` and `show`."""

from pathlib import Path

import pytest

from tests.cli.helpers import posix_only, stepwell, words
from tests.server import library


@pytest.fixture(autouse=True)
def _notes(_project):
    Path("my notes.txt").write_text("The rent is 900.")
    Path("desk.py").write_text("from tests.server import library\nagent = library.agent()\n")


def test_run_sends_a_file_and_show_names_it():
    assert (
        "The rent is 900."
        in stepwell("run", "desk.py", "Read.", "--file", "my notes.txt", "--thread", "t").out
    )
    assert (
        "[file] notes.txt (text/plain, 11 bytes" in stepwell("run", "desk.py", "fetch", "--thread", "t").err
    )
    shown = words(stepwell("show", "t").out)
    assert "[file] my notes.txt (text/plain, 16 bytes" in shown and "[file] notes.txt" in shown
    request = stepwell("show", "t", "--json").json["events"][1]["request"]
    assert request["messages"][0]["parts"][1]["name"] == "my notes.txt"


@pytest.mark.parametrize("arguments", [("Read.", "--file", "missing.txt"), ("--file", "my notes.txt")])
def test_a_file_must_exist_and_go_with_a_prompt(arguments):
    assert (stepwell("run", "desk.py", *arguments).status, Path(".stepwell").exists()) == (2, False)


def test_chat_sends_its_file_once_and_a_piped_line_names_none():
    done = stepwell("chat", "shop.py", "--file", "my notes.txt", stdin="Read.\n/file my notes.txt\nAgain.\n")
    assert (done.out.count("The rent is 900."), "You said: /file my notes.txt" in done.out) == (1, True)


@posix_only
def test_a_person_attaches_a_file_in_chat(screen):
    tty = screen("chat", "shop.py")
    for line, answer in (
        ("/file missing", "not a file"),
        ("/file 'my notes.txt'", "next message"),
        ("Read.", "is 900"),
    ):
        tty.reply("you> ", line)
        tty.expect(answer)


def test_a_providers_tool_its_sources_and_reasoning_are_shown():
    done = stepwell("run", "desk.py", "search", "--thread", "t")
    assert done.out == "At nine.\n"
    for shown in (done.err, words(stepwell("show", "t").out)):
        for wanted in (f"web_search: {library.FOUND.text}", f"Hours {library.PAGE}", "7 out (3 reasoning)"):
            assert wanted in shown
