"""Usage, budgets, caps and schedules, from the command."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from stepwell import Agent
from stepwell.testing import replay
from tests.cli.helpers import HOSTILE, assert_harmless, stepwell, words
from tests.support.spending import Priced

agent = Agent(Priced(), name="desk")
APP = f"{__name__}:agent"


def does(line, *more):
    return stepwell(*line.replace("APP", APP).split(), *more)


def test_usage_is_filtered_and_grouped():
    for owner in ("ann", "ann", "bob"):
        does("run APP hi --owner", owner)
    table = does("usage --group-by owner,model --since 1h")
    assert words(table.out).endswith("ann priced 1,800 0 200 $2.0000 bob priced 900 0 100 $1.0000")
    assert "$3.0000" in table.err
    assert does("usage --owner bob --agent desk --since 2001-01-01 --json").json["total"]["cost"] == 1
    assert does("usage --until 2001-01-01").err == "There is no usage that matches.\n"
    for wrong in ("--since soon", "--group-by colour", "--owner a --owner b"):
        assert does(f"usage {wrong}").status == 2


def test_migrate_counts_the_usage_of_imported_threads():
    does("run APP hi")
    does("export -o all.jsonl")
    does("import all.jsonl --store new.db")
    does("migrate --store new.db")
    with closing(sqlite3.connect("new.db")) as db:
        assert db.execute("SELECT count(*) FROM usage").fetchone() == (1,)


@pytest.mark.parametrize(("kind", "terms"), [("budgets", "--cost 1 --per day"), ("caps", "--backlog 3")])
def test_the_default_for_all_owners_is_not_set_by_accident(kind, terms):
    first = does(f"{kind} set bob {terms}")
    assert first.status == 0 and "so one is made" in words(first.err)
    assert does(f"{kind} remove bob").status == 0
    for slip in ([], [""], ["--yes"], ["--default"], ["ann", "--default", "--yes"]):
        assert does(f"{kind} set {terms}", *slip).status == 2
    assert does(f"{kind} --json set ann {terms}").status == does(f"{kind} remove ann").status == 2
    assert does(f"{kind} --json").json == {kind: []}
    assert "(default)" in does(f"{kind} set --default --yes {terms}").out
    assert does(f"{kind} remove --default").status == 2
    assert does(f"{kind} remove --default --yes").status == 0
    assert does(f"{kind} --json").json == {kind: []}


def test_caps_are_shown_as_they_hold():
    does("migrate")
    does("caps set --default --yes --backlog 3 --concurrency 2")
    assert words(does("caps set ann --backlog 9").out).endswith("ann 2 9 -")
    assert words(does("caps set ann --threads-per-minute 5").out).endswith("ann 2 9 5")
    assert does("caps remove ann --json").json["caps"][0]["backlog"] == 3


def test_the_next_tick_is_shown_in_the_zone_of_its_schedule():
    assert "02:00:00 JST" in does("schedules set n APP hi --timezone Asia/Tokyo --cron", "0 2 * * *").out


def test_a_run_that_meets_a_budget_prints_commands_that_get_it_going():
    does("run APP hi --owner ann")
    does("budgets set --default --yes --cost 1 --tokens 9000 --per ever")
    stopped = does("run APP hi --owner ann --thread t")
    assert stopped.status == 1 and "continue_run_id" not in stopped.err
    chat = stepwell("chat", APP, "--thread", "c", "--owner", "ann", stdin="hi\n")
    assert does("show t").hint("budgets") == chat.hint("budgets") == stopped.hint("budgets")
    assert not replay(agent, does("export t").out).differences
    assert "$1 and 9,000 tokens in all, by default $1 and 1,000" in words(does("budgets --owner ann").out)

    stepwell(*stopped.hint("budgets"))
    assert "stepwell budgets" not in does("show t").err
    assert stepwell(*stopped.hint("run")).status == 0
    shown = [
        (x["owner"], x["cost"], x["tokens"], x["spent_cost"]) for x in does("budgets --json").json["budgets"]
    ]
    assert shown == [(None, 1, 9000, None), ("ann", 2, 9000, 2)]


def test_a_schedule_is_set_fired_by_a_worker_paused_run_and_deleted():
    Path("note.txt").write_text("A note.")
    made = does("schedules set poll APP hi --every 0.1s --owner ann --thread t --file note.txt")
    time.sleep(0.1)
    assert stepwell(*made.hint("worker"), "--until-idle").status == 0
    assert "completed, thread t" in does("schedules").out and "7 bytes" in does("show t").out
    assert "add --owner" in does("schedules pause poll").err
    assert "paused" in does("schedules pause poll --owner ann").out

    again = ("--cron", "0 7 * * 1-5", "--timezone", "Europe/Oslo")
    assert_harmless(does("schedules set poll APP --owner ann", HOSTILE, *again).out)
    queued = does("schedules run poll --owner ann")
    assert stepwell(*[APP if x == "APP" else x for x in queued.hint("run")]).status == 0
    (shown,) = does("schedules resume poll --owner ann --json").json["schedules"]
    assert (shown["last_run"]["id"], shown["timezone"]) == (queued.out.strip(), "Europe/Oslo")
    assert shown["next_at"] and not shown["is_paused"]
    assert [does(f"schedules delete poll --owner ann {x}").status for x in ("", "-y", "-y")] == [2, 0, 2]


def test_a_schedule_that_cannot_start_its_run_says_why():
    for wrong in ("hi", "--every 1h", "hi --every 5", "hi --cron often", "hi --every 1h --timezone Mars"):
        assert does(f"schedules set s APP {wrong}").status == 2
    does("schedules set s APP hi --every 0.1s --owner ann --thread t")
    does("run APP hi --owner bob --thread t")
    time.sleep(0.1)
    does("worker APP --until-idle")
    assert "\n  error  " in does("schedules").out
    with closing(sqlite3.connect(".stepwell/stepwell.db")) as db, db:
        db.execute("UPDATE schedules SET body = ?", (b"{",))
    assert does("schedules").out.startswith("s  owner ann\n  error  Its stored form is damaged")
