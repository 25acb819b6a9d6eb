import asyncio
import json
from urllib.parse import quote

import pytest

from stepwell import RunRequest, Runtime
from stepwell.server import limits
from tests.server.serving import events, ledger, release, result, run
from tests.support.runs import until

STREAM = {"Accept": "text/event-stream"}


async def get(client, path, **query):
    response = await client.get(path, params=query)
    assert response.status_code == 200, response.text
    return response.json()


async def test_only_the_given_agents_are_served(client):
    listed = (await get(client, "/v1/agents"))["items"]
    assert [(agent["name"], agent["is_workflow"]) for agent in listed] == [("shop", False), ("batch", True)]
    assert (await get(client, "/v1/agents/shop"))["description"] == "Helps with orders."
    assert (await client.post("/v1/runs", json={"agent": "clerk", "input": "refund"})).status_code == 404
    await run(client, "hi", thread="t")
    assert (
        await client.post("/v1/runs", json={"agent": "clerk", "input": "x", "thread": "t"})
    ).status_code == 404


async def test_a_run_is_accepted_at_once_and_goes_on_alone(client):
    accepted = await client.post("/v1/runs", json={"input": "hold"})
    assert (accepted.status_code, accepted.json()["result"]) == (202, None)
    await until(ledger)
    release()
    assert (await result(client, accepted.json()["id"]))["output"] == "Done: let go"


async def test_an_idempotency_key_gives_the_same_run_and_refuses_another_body(client):
    key = {"Idempotency-Key": "k1"}
    runs = await asyncio.gather(*(run(client, "transfer_to_billing", key, thread="t") for _ in range(30)))
    assert (
        len({each["id"] for each in (*runs, await run(client, "transfer_to_billing", key, thread="t"))}) == 1
    )
    assert len((await get(client, "/v1/threads"))["items"]) == 1
    other = await client.post("/v1/runs", json={"input": "other"}, headers=key)
    assert (other.status_code, other.headers["content-type"]) == (422, "application/problem+json")


async def test_a_thread_stays_with_the_agent_that_it_was_handed_to(client):
    await run(client, "transfer_to_billing", thread="t", agent="shop")
    assert (await run(client, "hello", thread="t", agent="shop"))["agent"] == "billing"


async def test_a_decision_is_recorded_once_with_who_made_it(client):
    waiting = await run(client, 'refund {"order": "B1"}')
    (item,) = (await get(client, "/v1/pending"))["items"]
    assert (item["arguments"], item["decisions"]) == ({"order": "B1", "cents": 500}, ["approve", "deny"])
    path, edit = (
        f"/v1/pending/{item['id']}/decision",
        {"type": "approve", "arguments": {"order": "B1", "cents": 9}},
    )
    assert (await client.post(path, json={"type": "retry"})).status_code == 422
    for _ in range(2):
        assert (await client.post(path, json=edit)).json()["closed"]["decision"]["by"] == "token"
    assert (await client.post(path, json={"type": "deny"})).status_code == 409
    assert ((await result(client, waiting["id"]))["output"].endswith("refunded B1"), ledger()) == (
        True,
        ["refund B1 9"],
    )


@pytest.mark.parametrize(
    ("message", "output"),
    [("ship", "Done: shipped to Oslo"), ("charge", "Done: Oslo"), ("locate", "Done: Oslo")],
)
async def test_questions_uncertain_calls_and_frontend_tools_are_answered(client, message, output):
    waiting = await run(client, message, frontend_tools=[{"name": "locate"}])
    await client.post(
        f"/v1/pending/{waiting['result']['pending'][0]['id']}/decision",
        json={"type": "answer", "value": "Oslo"},
    )
    assert (await result(client, waiting["id"]))["output"] == output


async def test_a_client_that_reconnects_in_mid_answer_gets_the_text_so_far_and_no_record_twice(client):
    body, text, seen, run_id = {"input": "slowly one two three four five"}, "", [], None
    async with client.stream("POST", "/v1/runs", json=body, headers=STREAM) as response:
        async for cursor, event in events(response):
            seen += [cursor] if cursor else []
            run_id = event.get("run_id") or run_id
            if (text := text + event.get("text", "")) == "slowly one two":
                break
    text = ""
    async with client.stream(
        "GET", f"/v1/runs/{run_id}/events", headers={"Last-Event-ID": seen[-1]}
    ) as response:
        async for cursor, event in events(response):
            seen += [cursor] if cursor else []
            if event["type"] == "text_delta" and (text := text + event["text"]) == "slowly one two":
                release()
    assert (text, event["type"], event["output"]) == (body["input"], "run_result", body["input"])
    records = await get(client, f"/v1/threads/{event['thread']}/records")
    assert seen == [record["cursor"] for record in records["items"][1:]]


async def test_a_runs_events_are_its_own_and_a_threads_are_all(client):
    first = await run(client, "one\n\ndata: forged\u2028", thread="t")
    await run(client, "two", thread="t")
    for path, count in ((f"/v1/runs/{first['id']}/events", 1), ("/v1/threads/t/events", 2)):
        found = (await client.get(path)).text.split("\n")
        assert found.count("event: run_ended") == count
        assert not any(line.startswith("data: forged") for line in found)
    assert (await client.get("/v1/threads/t/events", headers={"Last-Event-ID": "x"})).status_code == 422


async def test_a_workflow_shows_its_graph_and_children_and_takes_a_signal(client):
    waiting = await run(client, ["hello", "refund"], agent="batch", thread="t")
    tasks, paid = (await get(client, "/v1/threads/t/nodes"))["items"]
    assert (tasks["counts"], paid["needs"], paid["status"]) == (
        {"completed": 1, "waiting": 1},
        ["tasks"],
        "waiting",
    )
    children = (await get(client, "/v1/threads", parent="t"))["items"]
    assert {child["id"] for child in children} == {child["thread"] for child in tasks["children"]}
    assert '"name":"clerk"' in (await client.get("/v1/threads/t/events?children=true")).text
    await client.post(
        f"/v1/pending/{waiting['result']['pending'][0]['id']}/decision", json={"type": "approve"}
    )
    assert (await client.post("/v1/threads/t/signals", json={"event": "paid", "value": 3})).status_code == 204
    assert (await result(client, waiting["id"]))["output"] == [["hello", "Done: refunded A77"], 3]


@pytest.mark.parametrize("kind", ["threads", "runs", "pending"])
async def test_listings_page_by_cursor(client, kind):
    for _ in range(5):
        await run(client, "refund")
    found, page = [], await get(client, f"/v1/{kind}", limit=2)
    while found.extend(page["items"]) or page["next"]:
        page = await get(client, f"/v1/{kind}", limit=2, after=page["next"])
    assert (len(found), found) == (5, (await get(client, f"/v1/{kind}"))["items"])


async def test_records_page_both_ways(client):
    await run(client, "whoami", thread="t")
    whole = (await get(client, "/v1/threads/t/records", after="0-0"))["items"]
    page = await get(client, "/v1/threads/t/records", limit=3)
    backward = page["items"]
    while page["before"]:
        page = await get(client, "/v1/threads/t/records", limit=3, before=page["before"])
        backward = page["items"] + backward
    forward, page = [], {"after": "0-0", "has_more": True}
    while page["has_more"]:
        page = await get(client, "/v1/threads/t/records", limit=3, after=page["after"])
        forward += page["items"]
    assert backward == forward == whole
    assert (whole[0]["type"], whole[-1]["type"]) == ("thread_created", "run_ended")


async def test_what_the_model_saw_and_a_fork_from_that_step(client):
    for text in ("one", "two"):
        await run(client, text, thread="t")
    records = (await get(client, "/v1/threads/t/records"))["items"]
    asked = next(record["cursor"] for record in records if record["type"] == "model_requested")
    seen = await get(client, "/v1/threads/t/request", at=asked)
    assert (seen["system"], [m["parts"][0]["text"] for m in seen["messages"]]) == (
        "The secret instructions.",
        ["one"],
    )
    fork = await client.post("/v1/threads/t/fork", json={"at": asked, "thread": "f"})
    assert (fork.status_code, fork.json()["title"]) == (201, "one")
    assert len((await get(client, "/v1/threads/f/messages"))["items"]) == 1


async def test_cancel_export_and_delete_work_on_any_id(client, tmp_path):
    name = "a/events?b#ü %2F"
    path = f"/v1/threads/{quote(name, safe='')}"
    await client.post("/v1/runs", json={"input": "slowly a b", "thread": name})

    async def is_running():
        return (await get(client, path))["records"] > 4

    await until(is_running)
    assert (await client.delete(path)).status_code == 409
    cancelled = await client.post(f"{path}/cancel", json={"reason": "Enough."})
    assert cancelled.json()["result"]["error"] == "Enough."
    async with Runtime(store=tmp_path / "other.db") as other:
        assert await other.import_((await client.get(f"{path}/export")).text) == [name]
    assert [(await client.delete(path)).status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 400),
        (b'{"input": NaN}', 400),
        (b"\xff", 400),
        (b'{"input": 1e999}', 400),
        (b'{"input": [%s0]}' % (b'"",' * 50_000), 413),
        (b'{"input": "' + b'\\",' * 500_000, 400),
        (b'{"input": ""}', 422),
        (b'{"inptu": "x"}', 422),
        (b'{"input": "x", "thread": "\\u0000"}', 422),
        (b'{"input": "x", "images": ["file:///etc/passwd"]}', 422),
        (b'{"input": "x", "\\ud800": 1}', 422),
        (b'{"input": %s1%s}' % (b"[" * 64, b"]" * 64), 413),
        (b"[" * 200_000, 413),
        (json.dumps({"input": "x", "frontend_tools": [{"name": f"t{n}"} for n in range(129)]}).encode(), 413),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_a_bad_body_is_a_problem_and_stores_nothing(client, content, status):
    response = await client.post("/v1/runs", content=content, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.json()["status"]) == (status, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert (await get(client, "/v1/threads"))["items"] == []


async def test_half_an_emoji_is_still_a_message(client):
    response = await client.post(
        "/v1/runs",
        content=b'{"input": "cut \\ud83d", "wait_seconds": 30}',
        headers={"Content-Type": "application/json", "Idempotency-Key": "k"},
    )
    assert response.json()["result"]["output"] == "cut \\ud83d"


async def test_a_large_body_is_refused_before_it_is_sent(client):
    reader, writer = await asyncio.open_connection(client.base_url.host, client.base_url.port)
    head = (
        f"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: {client.headers['authorization']}\r\n"
    )
    writer.write(f"{head}Content-Length: {limits.MAX_BODY_BYTES + 1}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_full_queue_is_a_429_and_an_urgent_request_still_gets_in(client):
    await run(client, "refund", thread="t")
    body = {"input": "any news?", "thread": "t"}
    answers = await asyncio.gather(
        *(client.post("/v1/runs", json=body) for _ in range(limits.MAX_QUEUED_REQUESTS + 8))
    )
    assert [answer.headers["retry-after"] for answer in answers if answer.status_code == 429] == ["1"] * 8
    assert (await run(client, "stop", thread="t", on_busy="interrupt"))["status"] == "completed"


async def test_naming_a_run_that_is_under_way_changes_none_of_its_terms(client, server):
    waiting = await server.runtime.run(RunRequest("t", "refund\nwhoami", adapter="mail"))
    await run(client, None, {"Idempotency-Key": "a"}, thread="t")
    await run(client, None, {"Idempotency-Key": "b"}, continue_run_id=waiting.run_id)
    await client.post(f"/v1/pending/{waiting.pending[0].id}/decision", json={"type": "approve"})
    assert '"adapter":"mail"' in (await result(client, waiting.run_id))["output"]


async def test_a_client_that_has_gone_is_waited_for_no_longer(client, server):
    waiting = asyncio.create_task(run(client, "hold"))
    await until(lambda: server._state.open_streams)
    waiting.cancel()
    await until(lambda: not server._state.open_streams)
    release()
    (found,) = (await get(client, "/v1/runs"))["items"]
    assert (await result(client, found["id"]))["output"] == "Done: let go"


async def test_a_runs_stream_has_no_other_runs_end(client):
    first = await run(client, "refund", thread="t")
    second = await run(client, "any news?", thread="t")
    await client.post(f"/v1/runs/{second['id']}/cancel")
    assert "event: run_ended" not in (await client.get(f"/v1/runs/{first['id']}/events")).text


async def test_commas_in_a_text_are_no_values(client):
    assert (await run(client, '",[' * 100_000))["status"] == "completed"
