import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.model_server import ModelServer, calls, error
from tests.support.workspaces import needs_bubblewrap, on_disk

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(script, *arguments, cwd, typed="", **environment):
    return subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments],
        cwd=cwd,
        env={**os.environ, **environment},
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_the_sync_driver_waits_in_one_process_and_finishes_in_another(tmp_path):
    outputs = [run("sync_driver.py", "j.jsonl", *words, cwd=tmp_path).stdout for words in ([], ["approve"])]
    assert outputs == [
        "waiting: refund({'order_id': 'A77'})\n",
        "refunding {'order_id': 'A77'}\nanswer: Order A77 is refunded.\n",
    ]


@pytest.fixture(scope="module")
def failed_demo(tmp_path_factory):
    """The folder and the outcome of a demo whose model called no tool."""
    folder = tmp_path_factory.mktemp("demo")
    with ModelServer("I would rather not.") as server:
        return folder, run_scripted("support/demo.py", server, folder)


@pytest.mark.xdist_group("real_model")
def test_the_demo_fails_if_the_model_calls_no_tool(failed_demo):
    _, failed = failed_demo
    assert failed.returncode == 1
    assert "the model did not call refund_order for A77" in failed.stdout


@pytest.mark.skipif(find_spec("xllamacpp") is None, reason="needs the `local` extra")
@pytest.mark.xdist_group("real_model")
@pytest.mark.timeout(1800)  # The first run downloads the model.
def test_the_demo_pays_each_order_once_on_the_real_local_model(failed_demo):
    """It runs where one has failed, which must make no difference."""
    done = run("support/demo.py", cwd=failed_demo[0])
    assert done.returncode == 0, done.stdout
    for words in (
        "the demo approves",
        "SIGKILL sent",
        "Each order was paid once.",
        "Recovery",
        "Each line was written once.",
    ):
        assert words in done.stdout


def test_the_demo_rolls_back_a_killed_command_without_bubblewrap_too(tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("bash", "sh", "sleep"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    refunds = [calls(("refund_order", {"order_id": order})) for order in ("A77", "B12")]
    with ModelServer(refunds[0], "Done.", refunds[1], "Done.") as server:
        environment = {**server.environment, "STEPWELL_MODEL": "openai:scripted"}
        done = run("support/demo.py", cwd=tmp_path, PATH=str(tmp_path / "bin"), **environment)
    assert done.returncode == 0, done.stdout
    for words in ("runs with no sandbox", "$ stepwell retry", "Each line was written once."):
        assert words in done.stdout


def run_scripted(script, server, tmp_path, typed=""):
    return run(script, cwd=tmp_path, typed=typed, STEPWELL_MODEL="openai:scripted", **server.environment)


def research(tmp_path, failing):
    """The loopback model server calls for each reader's document, and else repeats what it is told."""

    def reply(request):
        last = request.json["messages"][-1]
        if last["role"] == "tool" or not request.json.get("tools"):
            return last["content"]
        name = next(word.rstrip("?") for word in last["content"].split() if ".txt" in word)
        return error(400) if name.startswith(failing) else calls(("read_document", {"name": name}))

    with ModelServer(default=reply) as server:
        return run_scripted("research/research.py", server, tmp_path)


def test_research_gives_the_writer_each_readers_notes_and_names_a_document_that_was_not_read(tmp_path):
    done = research(tmp_path, failing="deploys")
    assert done.returncode == 0, done.stdout
    answer = done.stdout.partition("Answer:")[2]
    for words in ("locked the table", "deploys.txt: (not read)", "61 customers", "Why did checkout fail"):
        assert words in answer


def test_research_fails_if_no_document_was_read(tmp_path):
    done = research(tmp_path, failing="")
    assert (done.returncode, "No document was read." in done.stdout) == (1, True)


def edit(operator, name="shapes.py"):
    return calls(("write_file", {"name": name, "text": f"def area(w, h):\n    return w {operator} h\n"}))


DELEGATE = calls(("editor", {"task": "Fix shapes.py."}))


def test_the_fixer_goes_on_until_the_real_tests_pass_and_cannot_change_them(tmp_path):
    wrong = DELEGATE, edit("-", "test_shapes.py"), edit("-"), "Edited.", "It is fixed."
    with ModelServer(*wrong, DELEGATE, edit("*"), "Edited.", "It is fixed now.") as server:
        done = run_scripted("fix_tests/fix.py", server, tmp_path, typed="y\ny\n")
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("The editor wants 'shapes.py'") == done.stdout.count("Approve?") == 2
    assert b"Fix the code, not the tests." in server.requests[2].body
    assert b"AssertionError: -1 != 12" in server.requests[5].body
    assert "w * h" in next(tmp_path.glob(".stepwell/fix-*/shapes.py")).read_text()
    assert "width + height" in (EXAMPLES / "fix_tests/project/shapes.py").read_text()


def test_the_fixer_fails_if_nobody_approves_whatever_its_model_claims(tmp_path):
    with ModelServer(DELEGATE, edit("*"), default="It is fixed.") as server:
        done = run_scripted("fix_tests/fix.py", server, tmp_path)
    assert (done.returncode, "AssertionError: 7 != 12" in done.stdout) == (1, True)


DRAW = """
import collections, csv
totals = collections.Counter()
for row in csv.DictReader(open("sales.csv")):
    totals[row["month"]] += int(row["euros"])
bars = [f'<rect y="{20 * n}" height="15" width="{x // 100}"/>' for n, x in enumerate(totals.values())]
open("chart.svg", "w").write(f'<svg xmlns="http://www.w3.org/2000/svg">{"".join(bars)}</svg>')
"""


@needs_bubblewrap
def test_the_analyst_draws_the_table_that_it_was_sent_in_the_real_sandbox(tmp_path):
    write = calls(("write_file", {"path": "draw.py", "content": DRAW}))
    with ModelServer(write, calls(("shell", {"command": "python3 draw.py"})), "Sales rise.") as server:
        done = run_scripted("analyst/analyst.py", server, tmp_path)
    assert done.returncode == 0, done.stdout
    bars = ElementTree.parse(tmp_path / "chart.svg").getroot()
    assert [bar.get("width") for bar in bars] == ["73", "75", "95", "104"]
    assert not (tmp_path / "draw.py").exists()


def replacing(path, old, new):
    return "edit_file", {"path": path, "old_text": old, "new_text": new}


def adding(line):
    return replacing("CHANGES.md", "opened.\n", f"opened.\n- {line}\n")


EDITS = {
    "Tax.": calls(replacing("prices.py", "1.20", "1.25"), adding("Tax.")),
    "Postage.": calls(replacing("shipping.py", "5000", "4000"), adding("Postage.")),
}


def edit_in_parallel(tmp_path, *, resolves):
    """The lead learns the line that it lacks by reading the copy, since either editor may finish first."""

    def reply(request):
        messages = request.json["messages"]
        task, last = messages[1]["content"], str(messages[-1]["content"])
        if len(messages) == 2:
            return EDITS.get(task) or calls(*(("editor", {"task": each}) for each in EDITS))
        if resolves and "is in 'CHANGES.md.conflict'" in last:
            return calls(("read_file", {"path": "CHANGES.md.conflict"}))
        if last.startswith("# Changes"):
            lacking = last.splitlines()[-1].removeprefix("- ")
            return calls(adding(lacking), ("delete_file", {"path": "CHANGES.md.conflict"}))
        return "Done."

    with ModelServer(default=reply) as server:
        done = run_scripted("parallel_edits/team.py", server, tmp_path, typed="y\n")
    return done, on_disk(next(tmp_path.glob(".stepwell/shop-*")))


def test_parallel_edits_are_merged_their_conflict_is_resolved_and_all_is_applied(tmp_path):
    done, files = edit_in_parallel(tmp_path, resolves=True)
    assert done.returncode == 0, done.stdout
    assert sorted(files) == ["CHANGES.md", "prices.py", "shipping.py"]
    assert ("1.25" in files["prices.py"], "4000" in files["shipping.py"]) == (True, True)
    assert sorted(files["CHANGES.md"].splitlines()[2:]) == ["- Postage.", "- Tax.", "- The shop opened."]
    assert "+    return round(cents * 1.25)" in done.stdout


def test_parallel_edits_are_not_applied_while_a_conflict_is_left(tmp_path):
    done, files = edit_in_parallel(tmp_path, resolves=False)
    assert (done.returncode, "left conflicts: ['CHANGES.md.conflict']" in done.stdout) == (1, True)
    assert files == on_disk(EXAMPLES / "parallel_edits/project")
