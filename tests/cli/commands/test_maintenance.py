import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stepwell import Agent, tool
from stepwell.testing import ScriptedModel, call
from tests.cli.helpers import posix_only, process, stepwell, waiting

STORE = ".stepwell/stepwell.db"


@pytest.fixture(autouse=True)
def _threads(_project):
    stepwell("run", "shop.py", "café 日本 \u2028 \x9b 🙂", "--thread", "done")
    waiting()


def thread_ids(*arguments):
    return sorted(thread["id"] for thread in stepwell("threads", "--json", *arguments).json["threads"])


def damage_the_first_thread():
    with closing(sqlite3.connect(STORE)) as db, db:
        db.execute("UPDATE journal SET checksum = 0 WHERE thread = 1 AND seq = 4")


def test_fork_takes_a_cursor_that_show_prints():
    stepwell("run", "shop.py", "second", "--thread", "done")
    cursor = re.findall(r"(\d+-\d+) +ended", stepwell("show", "done").out)[0]
    assert stepwell("fork", "done", "--at", cursor, "--new-thread", "copy").out == "copy\n"
    shown = stepwell("show", "copy").out
    assert "from thread done" in shown and "café" in shown and "second" not in shown
    assert "open calls" in stepwell("fork", "t").err


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")],
)
def test_an_export_is_imported_however_it_was_saved(encoding, newline):
    stepwell("export", "--output", "all.jsonl")
    Path("saved").write_text(Path("all.jsonl").read_text("utf-8"), encoding, newline=newline)
    imported = stepwell("import", "saved", "--store", "new.db", "--json").json
    assert (imported["imported"], len(imported["will_ask"])) == (["done", "t"], 1)
    for thread in ("done", "t"):
        assert (
            stepwell("show", thread, "--json", "--store", "new.db").json["events"]
            == stepwell("show", thread, "--json").json["events"]
        )


def test_an_export_on_stdout_is_ascii_so_that_no_shell_recodes_it():
    export = stepwell("export", "done").out
    assert process("import", "-", "--store", "new.db", stdin=export.encode("ascii")).out == "done\n"
    assert stepwell("verify", "--store", "new.db").status == 0


@pytest.mark.parametrize(
    ("content", "message"), [(b"hello", "Line 1"), (b"{\xe9}", "Save it as UTF-8"), (b"", "no thread")]
)
def test_a_file_that_is_no_export_is_refused(content, message):
    Path("file").write_bytes(content)
    done = stepwell("import", "file")
    assert done.status == 2 and message in done.err


def test_a_missing_file_or_a_store_is_no_export():
    assert "Cannot read gone" in stepwell("import", "gone", "--store", "new.db").err
    assert "is a database" in stepwell("import", STORE, "--store", "new.db").err
    assert not Path("new.db").exists()


@posix_only
def test_an_export_is_private_even_over_a_public_file():
    Path("all.jsonl").touch(0o644)
    stepwell("export", "-o", "all.jsonl")
    assert Path("all.jsonl").stat().st_mode & 0o777 == 0o600


@posix_only
def test_an_export_never_replaces_the_store_or_what_is_not_a_file():
    Path("link").symlink_to(STORE)
    os.mkfifo("pipe")
    for target in (STORE, f"{STORE}-wal", "link", "pipe", ".stepwell", "no/folder"):
        assert stepwell("export", "-o", target).status == 2
    assert thread_ids() == ["done", "t"]


def test_a_failed_export_leaves_the_old_file_and_no_part_of_a_new_one():
    Path("backups").mkdir()
    (old := Path("backups/all.jsonl")).write_text("old")
    assert stepwell("export", "done", "gone", "-o", str(old)).status == 2
    damage_the_first_thread()
    assert "was not written" in stepwell("export", "-o", str(old)).err
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "old")


def test_damage_is_named_by_verify_and_by_show():
    assert stepwell("verify", "--json").json == {"problems": []}
    damage_the_first_thread()
    found, shown = stepwell("verify"), stepwell("show", "done")
    assert found.status == 1 and "Record 4 of thread 'done'" in found.out
    assert shown.status == 1 and "café" in shown.out and "Record 4" in shown.err
    assert stepwell("verify", "t").status == 0


def test_without_a_terminal_deleting_needs_yes():
    for command in (["delete", "t"], ["prune", "--older-than", "0s"], ["erase", "--owner", "ann"]):
        refused = stepwell(*command, stdin="y\n")
        assert refused.status == 2 and "Add --yes" in refused.err
    assert stepwell("delete", "t", "--yes", "--json").json == {"deleted": ["t"]}
    assert thread_ids() == ["done"]


def test_prune_takes_an_age_with_a_unit():
    assert stepwell("prune", "--older-than", "30", "--yes").status == 2
    assert stepwell("prune", "--older-than", "30d", "--yes").out == ""
    assert stepwell("prune", "--older-than", "0s", "--yes").out == "done\n"
    assert thread_ids() == ["t"]
    assert stepwell("prune", "--older-than", "0s", "--waiting", "--yes").out == "t\n"


def test_a_worker_takes_a_retention_period_with_a_unit():
    assert stepwell("worker", "shop.py", "--until-idle", "--retention", "30").status == 2
    assert stepwell("worker", "shop.py", "--until-idle", "--retention", "0.001s").status == 0
    assert thread_ids() == ["t"]


def test_erase_takes_one_owners_threads_and_memories():
    stepwell("run", "shop.py", "hi", "--thread", "hers", "--owner", "ann")
    stepwell("memory", "remember", "ann", "size", "Medium.")
    assert stepwell("erase", "--owner", "bob", "--owner", "ann", "--yes").status == 2
    erased = stepwell("erase", "--owner", "ann", "--yes", "--json").json
    assert (erased["deleted"], erased["counts"]["memories"]) == (["hers"], 1)
    assert "schedules: 0" in stepwell("erase", "--owner", "ann", "--yes").err
    assert (thread_ids(), stepwell("memory", "list", "ann").out) == (["done", "t"], "")


@tool
def pay() -> str:
    """Pay."""
    raise TimeoutError


payer = Agent(ScriptedModel([call("pay"), "Done."]), name="payer", tools=[pay])


def test_erase_says_how_many_calls_of_unknown_outcome_it_took():
    stepwell("run", f"{__name__}:payer", "Pay.", "--owner", "ann")
    assert "1 tool call may or may not have acted" in stepwell("erase", "--owner", "ann", "--yes").err
