import subprocess
import sys
from pathlib import Path

import pytest

from stepwell import __version__
from stepwell.cli.display.hints import Hints
from tests.cli.helpers import COMMAND, posix_only, process, stepwell, waiting

BY_ID = ["approve x", "deny x", "answer x y", "retry x", "cancel x", "show x", "fork x", "delete x --yes"]
BY_ID += ["verify x", "export x -o out", "pending --thread x", "runs --thread x", "run shop.py --thread x"]
BY_ID += ["run shop.py --continue x"]


def test_version_and_help():
    assert stepwell("--version").out == f"stepwell {__version__}\n"
    assert stepwell("run", "--help").status == 0
    bare = stepwell()
    assert bare.status == 2 and "approve" in bare.err


@pytest.mark.parametrize("command", [*BY_ID, "threads", "prune --older-than 1d --yes"])
def test_reading_and_deciding_make_no_store(command):
    done = stepwell(*command.split(), "--json")
    assert done.status == 2 and "no store at" in done.json["error"]
    assert not Path(".stepwell").exists()


def test_an_unknown_id_is_one_clear_line():
    waiting()
    for command in BY_ID:
        done = stepwell(*command.split())
        assert (done.status, done.out, done.err.count("\n")) == (2, "", 1), command
        assert "'x'" in done.err


@pytest.mark.parametrize(("content", "message"), [("notes", "not a Stepwell store"), ("", "no store at")])
def test_a_file_that_is_no_store_is_left_alone(content, message):
    Path("file").write_text(content)
    assert message in stepwell("threads", "--store", "file").err
    assert Path("file").read_text() == content


def test_reading_and_deciding_import_no_model_sdk():
    commands = [["pending"], ["approve", waiting()], ["show", "t"], ["export"], ["cancel", "t"]]
    script = "import sys; from stepwell.cli import main\n"
    script += f"assert not any(map(main, {commands})); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"openai", "aiohttp", "huggingface_hub"} & set(done.stdout.split("\n")[-2].split())


def test_output_that_is_not_utf8_gets_escapes():
    done = process("run", "shop.py", "日本", PYTHONIOENCODING="ascii")
    assert (done.status, done.out) == (0, "You said: \\u65e5\\u672c\n")


def test_a_closed_pipe_neither_stops_the_run_nor_gives_a_traceback(start):
    for command in (["run", "shop.py", "hi", "--thread", "t"], ["show", "t"], ["export"]):
        child = start(*command)
        child.stdout.close()
        assert "Error" not in child.stderr.read()
        assert child.wait() == 0
    assert stepwell("threads", "--json").json["threads"][0]["status"] == "completed"


def test_an_export_that_cannot_be_written_out_fails():
    waiting()
    Path("out").touch()
    with Path("out").open() as read_only:
        done = subprocess.run([*COMMAND, "export"], stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Error: Cannot write the output")


@posix_only
def test_a_shell_reads_a_hint_back_as_it_was_meant():
    hint = Hints("a b/$(x)'.db").command("show", "-é\u202e'$x")
    assert hint.isprintable()
    script = f"stepwell() {{ printf '%s\\n' \"$@\"; }}; {hint}"
    read = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode()
    assert read.split("\n") == ["show", "--store", "a b/$(x)'.db", "--", "-é\u202e'$x", ""]


def test_a_failure_that_the_command_shows_is_not_logged_too():
    Path("unpriced.py").write_text(
        "from stepwell import Agent\n"
        "from stepwell.testing import ScriptedModel\n"
        "agent = Agent(ScriptedModel(['Hi.']), name='unpriced')\n"
    )
    done = stepwell("run", "unpriced.py", "Hi.", "--max-cost", "1")
    assert done.status == 1 and done.err.count("has a cost limit") == 1 and "WARNING" not in done.err
