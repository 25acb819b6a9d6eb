import asyncio
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from stepwell.kernel.errors import UsageError
from stepwell.models import ChatCompletionsModel
from stepwell.models.wire import clients
from tests.models.helpers import ask, fault_of, run_script
from tests.support.model_server import error


def test_one_model_serves_several_loops_at_once(server, model):
    def once_all_have_asked(_):
        server.wait_for_requests(4)
        return "Together."

    server.default = once_all_have_asked
    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(lambda _: asyncio.run(ask(model)), range(4)))
    assert [reply.message.text for reply in replies] == ["Together."] * 4


async def test_one_model_serves_many_runs_at_once(server, model):
    server.default = lambda sent: sent.json["messages"][0]["content"]
    replies = await asyncio.gather(*(ask(model, system=str(number)) for number in range(50)))
    assert [reply.message.text for reply in replies] == [str(number) for number in range(50)]


def test_loops_end_without_noise_however_they_end(server_in_environment):
    finished = run_script("""
        import gc
        from stepwell.models.wire import clients

        for _ in range(2):
            asyncio.run(ask("openai:a"))
            assert not clients._pools
        gc.collect()
    """)
    assert "nclosed" not in finished.stderr
    finished = run_script("""
        import warnings
        warnings.simplefilter("ignore", ResourceWarning)  # A closed loop cannot close a socket.
        for closes in (True, False, True):
            loop = asyncio.new_event_loop()
            loop.run_until_complete(ask("openai:a"))
            if closes:
                loop.close()
    """)
    assert "nclosed" not in finished.stderr
    assert "Traceback" not in finished.stderr


def test_aiohttp_is_imported_off_the_event_loop(server_in_environment):
    finished = run_script("""
        import threading

        class Watcher:
            def find_spec(self, name, path, target=None):
                if name == "aiohttp":
                    print(threading.current_thread() is threading.main_thread())

        sys.meta_path.insert(0, Watcher())
        asyncio.run(ask("openai:a"))
    """)
    assert set(finished.stdout.split()) == {"False"}


async def test_clients_for_old_keys_are_dropped(server, monkeypatch):
    monkeypatch.setattr(clients, "MAX_ENDPOINTS_PER_LOOP", 2)
    for key in "abcda":
        await ask(ChatCompletionsModel("a", base_url=server.url, api_key=key))
    assert len(clients._pools[asyncio.get_running_loop()]._clients) == 2


async def test_a_client_of_your_own_is_used_but_does_not_retry(server):
    async with openai.AsyncOpenAI(
        base_url=server.url, api_key="my-own-key", default_headers={"team": "7"}
    ) as own:
        model = ChatCompletionsModel("a", client=own)
        server.script("Mine.", error(503, "my-own-key is busy"))
        assert (await ask(model)).message.text == "Mine."
        assert (await fault_of(model)).message.endswith("[key] is busy")
    assert [sent.headers["team"] for sent in server.requests] == ["7", "7"]


def test_a_client_of_your_own_that_is_stuck_on_another_loop_says_so(server_in_environment):
    finished = run_script("""
        import openai
        own = openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient())
        model = ChatCompletionsModel("a", client=own)
        for _ in range(3):
            try:
                asyncio.run(model.respond(ModelRequest("", Transcript([Message.user("Hi")])), len))
            except ModelError as error:
                print(error.fault.kind, error)
    """)
    assert finished.stdout.splitlines()[-1].startswith("fatal")
    assert "one event loop" in finished.stdout


def test_options_that_cannot_work_are_refused(server):
    with pytest.raises(UsageError, match="AsyncOpenAI"):
        ChatCompletionsModel("a", client=object())
    with pytest.raises(UsageError, match="its own base_url"):
        ChatCompletionsModel("a", client=object(), base_url=server.url)
    with pytest.raises(UsageError, match="more than 0"):
        ChatCompletionsModel("a", timeout_seconds=0)
