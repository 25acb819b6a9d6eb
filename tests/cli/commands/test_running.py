import json
from pathlib import Path

import pytest

from tests.cli.helpers import (
    HOSTILE,
    REFUND,
    assert_harmless,
    ledger,
    posix_only,
    process,
    stepwell,
    waiting,
    words,
)
from tests.support import model_server as server


def test_the_answer_goes_to_stdout_and_the_rest_to_stderr():
    done = stepwell("run", "shop.py", 'look {"text": "a lamp"}', "--thread", "t")
    assert (done.status, done.out) == (0, "Done: a lamp\n")
    for part in ('> look {"text": "a lamp"}', "look: looking", "< look: a lamp", "Completed: thread t,"):
        assert part in done.err


def test_json_has_every_field_even_at_its_default():
    result = stepwell("run", "shop.py", "hi", "--thread", "t", "--json").json
    expected = {
        "status": "completed",
        "reason": "answer",
        "output": "You said: hi",
        "pending": [],
        "error": None,
    }
    assert result.items() >= expected.items()
    assert (result["thread"], result["usage"]["cached_tokens"]) == ("t", 0)
    assert result["run_id"].startswith("run_")


def test_what_an_app_and_its_children_print_stays_off_stdout():
    Path("loud.py").write_text(
        "import atexit\nfrom shop import agent\nprint('at import')\natexit.register(print, 'at exit')"
    )
    done = process("run", "loud.py", "noisy", "--json")
    assert done.json["output"] == "Done: quiet now"
    for noise in ("at import", "from the tool", "from its child", "at exit"):
        assert noise in done.err


def test_a_waiting_run_exits_3_with_commands_that_work_as_pasted():
    done = stepwell("run", "shop.py", REFUND, "--store", "my store's.db")
    assert (done.status, done.out, ledger()) == (3, "", [])
    assert '{"order": "A77", "amount": 5}' in done.err
    assert stepwell(*done.hint("approve")).out == "Done: refunded A77 5\n"


def test_a_store_in_memory_gets_no_hint_that_cannot_work():
    done = stepwell("run", "shop.py", REFUND, "--store", ":memory:")
    assert done.status == 3
    assert "nothing can resume" in done.err and "stepwell approve" not in done.err


def test_a_thread_that_has_ended_gives_its_last_answer():
    stepwell("run", "shop.py", "hi", "--thread", "t")
    assert stepwell("run", "shop.py", "--thread", "t").out == "You said: hi\n"


def test_a_message_to_a_waiting_thread_is_answered_after_the_decision():
    item = waiting()
    queued = stepwell("run", "shop.py", "any news?", "--thread", "t")
    assert queued.status == 3 and "queued behind" in queued.err
    done = stepwell("approve", item, "--app", "shop.py")
    assert (done.status, done.out) == (0, "Done: refunded A77 5\nYou said: any news?\n")


def test_metadata_and_owner_reach_the_run():
    done = stepwell("run", "shop.py", "look", "--metadata", '{"plan": "pro"}', "--owner", "ann")
    assert done.out == 'Done: {"plan": "pro"}\n'
    assert stepwell("threads", "--json").json["threads"][0]["owner"] == "ann"


@pytest.mark.parametrize(
    ("option", "reason"), [("--max-steps", "step_limit"), ("--max-tokens", "token_limit")]
)
def test_a_run_that_met_a_limit_is_continued_by_the_suggested_command(option, reason):
    stopped = stepwell("run", "shop.py", 'look {"text": "x"}', option, "1")
    assert stopped.status == 1 and f"Failed ({reason})" in stopped.err
    done = stepwell(*stopped.hint("run"))
    assert (done.status, done.out) == (0, "Done: x\n")


def test_handlers_finish_before_the_command_exits():
    Path("told.py").write_text(
        "import asyncio, shop\nfrom stepwell import Agent\n"
        "async def finished(result):\n    await asyncio.sleep(0.2)\n    shop.note(result.output)\n"
        "agent = Agent(shop.agent.model, name='told', on_finished=finished)"
    )
    assert stepwell("run", "told.py", "hi").status == 0
    assert ledger() == ["You said: hi"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_dash_reads_the_prompt_from_stdin(encoding):
    done = process("run", "shop.py", "-", "--json", stdin="a\0 café\r\nau lait\r\n".encode(encoding))
    assert done.json["output"] == "You said: a\0 café\nau lait"


def test_model_text_tool_text_and_tracebacks_stay_text():
    said = stepwell("run", "shop.py", HOSTILE)
    failed = stepwell("run", "shop.py", f"fail {json.dumps({'text': HOSTILE})}")
    assert "[bold red]x[/] \\u001b[2J" in said.out
    assert "Traceback" in failed.err and "ValueError: [bold red]x[/] \\u001b[2J" in failed.err
    assert_harmless(said.out + said.err + failed.out + failed.err)
    assert stepwell("run", "shop.py", HOSTILE, "--json").json["output"] == f"You said: {HOSTILE}"


def test_an_app_that_sets_up_logging_keeps_its_format_and_is_escaped():
    Path("logs.py").write_text(
        "import logging\nfrom shop import agent\nlogging.basicConfig(format='mine %(message)s')"
    )
    done = stepwell("run", "logs.py", f"fail {json.dumps({'text': HOSTILE})}")
    assert done.err.count("Traceback") == 1 and "mine fail raised" in done.err
    assert_harmless(done.err)


def test_model_names_another_and_a_pipe_gets_no_text_of_a_failed_attempt():
    broken = server.stream(server.chunk(content="Half a"), server.DISCONNECT)
    with server.ModelServer(broken, server.text("One\r", "\nreply.")) as model:
        done = process("run", "shop.py", "hi", "--model", "openai-chat:small", **model.environment)
    assert (done.status, done.out) == (0, "One\nreply.\n")
    assert "Trying again." in done.err and "void" not in done.err
    assert model.requests[0].json["model"] == "small"


@posix_only
def test_a_terminal_gets_text_as_it_comes_and_is_told_what_is_void(screen):
    broken = server.stream(server.chunk(content="Half a"), server.DISCONNECT)
    with server.ModelServer(broken, server.text("One\r", "\nreply.")) as model:
        shown = screen("run", "shop.py", "hi", "--model", "openai-chat:small", **model.environment)
        assert shown.finish() == 0
    assert "Half a\n" in shown.text and shown.text.count("One\nreply.\n") == 1
    assert "The text that it had streamed is void. Trying again." in words(shown.text)


def test_a_model_that_refuses_the_request_fails_the_run(monkeypatch):
    with server.ModelServer(server.error(400, f"no such model {HOSTILE}")) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        done = stepwell("run", "shop.py", "hi", "--model", "openai-chat:small")
    assert done.status == 1 and "Trying again" not in done.err
    assert "Failed (model_error)" in done.err and "no such model" in words(done.err)
    assert_harmless(done.err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to run"),
        ([" "], "message is empty"),
        (["hi", "--model", "gpt"], "not a model spec"),
        (["hi", "--metadata", "{'a': 1}"], "not JSON"),
        (["hi", "--metadata", "[1]"], "must be a JSON object"),
        (["hi", "--max-steps", "0"], "--max-steps"),
        (["hi", "--thread", "a\x1bb"], "no control character"),
        (["hi", "--wrong\x1b"], "No such option"),
        (["hi", "--store", "mysql://user:secret@127.0.0.1/x"], "no store for mysql://"),
        (["--thread", "t"], "no store at"),
    ],
)
def test_bad_usage_exits_2_in_either_form_and_makes_no_store(arguments, message):
    plain, document = (stepwell("run", "shop.py", *arguments, *form) for form in ([], ["--json"]))
    assert (plain.status, plain.out, document.status, document.err) == (2, "", 2, "")
    assert message in plain.err and message in document.json["error"] and "secret" not in plain.err
    assert_harmless(plain.err)
    assert not Path(".stepwell").exists()


def test_chat_reads_lines_from_a_pipe_into_one_thread():
    done = stepwell("chat", "shop.py", stdin="one\n\ntwo\n/exit\nthree\n")
    assert (done.status, done.out) == (0, "You said: one\nYou said: two\n")
    assert stepwell(*done.hint("chat"), stdin="four\n").out == "You said: four\n"
    assert len(stepwell("threads", "--json").json["threads"]) == 1


def test_chat_with_no_terminal_stops_at_a_decision():
    done = stepwell("chat", "shop.py", stdin=f"{REFUND}\nyes\n")
    assert (done.status, ledger()) == (3, [])


def test_a_worker_continues_a_decided_run():
    stepwell("approve", waiting())
    done = stepwell("worker", "shop.py", "--until-idle", "--concurrency", "2")
    assert (done.status, done.out, ledger()) == (0, "", ["refund A77 5"])
    assert "Serving 'shop'" in done.err


JOB = """
from pathlib import Path
from stepwell import Agent, Workflow
from stepwell.testing import ScriptedModel, call

def post():
    with Path("ledger.txt").open("a") as file:
        file.write("posted")
    raise ConnectionError("The reply was lost.")

job = Workflow("job")
job.agent(Agent(ScriptedModel([call("post"), "Done."]), name="poster", tools=[post]), "Post.")
"""


def test_with_a_run_id_the_same_command_again_resumes_and_then_only_reports():
    command = ("run", "shop.py", REFUND, "--run-id", "night-1", "--json")
    first, again = stepwell(*command), stepwell(*command)
    assert (first.status, first.json["thread"], again.json) == (3, "night-1", first.json)
    stepwell("approve", first.json["pending"][0]["id"])
    assert [stepwell(*command).json["output"] for _ in range(2)] == ["Done: refunded A77 5"] * 2
    assert len(ledger()) == len(stepwell("runs", "--json").json["runs"]) == 1


@pytest.mark.parametrize("name", ["--thread", "--run-id"])
def test_a_workflow_with_no_input_starts_once_on_a_named_thread_and_tells_of_doubts(name):
    Path("job.py").write_text(JOB)
    for _ in range(2):
        done = stepwell("run", "job.py", name, "night-1")
        assert done.status == 0 and "Unknown outcome: post may or may not have acted" in done.err
    assert Path("ledger.txt").read_text() == "posted"


def test_each_run_id_is_a_run_of_its_own_on_a_shared_thread():
    Path("job.py").write_text(JOB.replace("raise ConnectionError", "print"))
    for day in ("1", "2", "1", "2"):
        assert stepwell("run", "job.py", "--thread", "jobs", "--run-id", day).status == 0
    assert Path("ledger.txt").read_text() == "posted" * 2
    assert stepwell("run", "shop.py", "--thread", "jobs", "--run-id", "3").status == 2


def test_a_run_id_can_be_repeated_after_a_handoff():
    Path("desk.py").write_text(
        "from stepwell import Agent\nfrom stepwell.testing import ScriptedModel, call\n"
        "model = ScriptedModel([call('transfer_to_back'), 'Here.'])\n"
        "front = Agent(model, name='front', handoffs=[Agent(model, name='back')])"
    )
    assert [stepwell("run", "desk.py", "Hi.", "--run-id", "1").out for _ in range(2)] == ["Here.\n"] * 2
