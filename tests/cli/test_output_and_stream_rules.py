"""The apps here use a scripted model."""

import json
from pathlib import Path

import pytest

from tests.cli.helpers import stepwell, words

APP = """
from datetime import date
from pydantic import BaseModel
from stepwell import Agent, StreamRule
from stepwell.testing import ScriptedModel, call

class Visit(BaseModel):
    day: date
    guests: int = 1

agent = Agent(ScriptedModel({replies}), name="app", {options})
"""
VISIT = {"day": "2030-01-02", "guests": 1}


def app(replies, options):
    Path("app.py").write_text(APP.format(replies=replies, options=options), "utf-8")


@pytest.mark.parametrize("reply", ["call('final_answer', day='2030-01-02')", repr(json.dumps(VISIT))])
def test_a_typed_answer_is_printed_as_json(reply):
    app(f"[{reply}]", "output_type=Visit")
    assert json.loads(stepwell("run", "app.py", "When?").out) == VISIT
    first = stepwell("run", "app.py", "When?", "--thread", "t", "--json")
    again = stepwell("run", "app.py", "--thread", "t", "--json")
    assert (first.status, first.json["output"], again.json["output"]) == (0, VISIT, VISIT)


@pytest.mark.parametrize(("verb", "answer"), [("approve", "A refund, [masked]."), ("deny", "Sorry.")])
def test_a_paused_reply_is_shown_masked_and_decided(verb, answer):
    rules = "[StreamRule('refund', 'pause', name='promises'), StreamRule('hunter2', 'mask')]"
    app(["A refund, hunter2.", "Sorry."], f"stream_rules={rules}")
    waiting = stepwell("run", "app.py", "Help.", "--thread", "t")
    assert (waiting.status, waiting.out.strip()) == (3, "")
    assert "promises" in waiting.err
    for text in (waiting.err, stepwell("pending").out, stepwell("show", "t").out):
        assert "A refund, [masked]." in words(text)
        assert "hunter2" not in text
    decided = stepwell(*waiting.hint(verb))
    assert (decided.status, decided.out.strip()) == (0, answer)


def test_a_stopped_reply_is_called_void():
    app(["Now drop it."], "stream_rules=[StreamRule('drop', 'stop', name='sql')]")
    stopped = stepwell("run", "app.py", "Go.", "--thread", "t")
    assert (stopped.status, stopped.out.strip()) == (1, "")
    assert "sql matched. The reply is void." in words(stopped.err)
    assert "sql" in stepwell("show", "t").out
