"""The bytes that a server receives only grow, but for a compaction, and also across a restart."""

import json
from itertools import count, pairwise

from stepwell import Agent
from stepwell.kernel.records import Compacted, Configured, ModelRequested, Trimmed
from stepwell.models import ChatCompletionsModel
from tests.support.agents import records
from tests.support.model_server import API_KEY, DONE, ModelServer, chunk, stream
from tests.support.windows import fetch, prose


def without_usage(finish, **delta):
    return stream(chunk(**delta), chunk(finish), DONE)


def opening(body):
    """Up to the end of the last message."""
    start = body.index(b'"messages":') + len(b'"messages":')
    rest = body[start:].decode()
    return body[:start] + rest[: json.JSONDecoder().raw_decode(rest)[1] - 1].encode()


async def test_each_request_extends_the_last_but_for_a_compaction_or_the_first_spool():
    turns = count(1)

    def reply(request):
        if "tools" not in request.json:
            return without_usage("stop", content="A summary.")
        if (turn := next(turns)) % 5 == 0:
            return without_usage("stop", content="Done, 字.")
        arguments = json.dumps({"number": turn, "words": 5000 if turn % 7 == 3 else 100})
        made = [{"index": 0, "id": "same", "function": {"name": "fetch", "arguments": arguments}}]
        return without_usage("tool_calls", content=prose(120, turn), tool_calls=made)

    with ModelServer(default=reply) as server:
        for number in range(12):  # Each has a new model, agent and runtime, and restores the thread.
            model = ChatCompletionsModel("small", base_url=server.url, api_key=API_KEY)
            agent = Agent(model, instructions="Be exact.", tools=[fetch], context_window=8000)
            await agent.run(f"Task {number}.", thread="t")
    sent = [request for request in server.requests if "tools" in request.json]
    journal = await records("t", ModelRequested | Compacted | Trimmed | Configured)
    changed = [
        type(before) is not ModelRequested for before, r in pairwise(journal) if type(r) is ModelRequested
    ]
    assert len(sent) == len(changed) == 60
    for (last, request), may_differ in zip(pairwise(sent), changed[1:], strict=True):
        assert may_differ or request.body.startswith(opening(last.body))
        assert may_differ or request.json["tools"] == last.json["tools"]
        assert request.json["messages"][0] == {"role": "system", "content": "Be exact."}
    compactions = sum(type(record) in (Compacted, Trimmed) for record in journal)
    assert 2 <= compactions == sum(changed[1:]) - 1 <= 6
