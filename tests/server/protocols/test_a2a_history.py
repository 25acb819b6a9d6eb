"""A task's history has the client's messages as they were sent."""

import pytest
from a2a.types import a2a_pb2 as wire
from a2a.utils import errors

from stepwell import Agent, Milestone, Verifier
from stepwell.server import Server
from stepwell.testing import ScriptedModel
from tests.server.protocols.test_a2a import data, peer_at, pending, sending, state
from tests.server.serving import TOKEN, client_of, release


@pytest.fixture
async def peer(client):
    async with peer_at(client.base_url) as peer:
        yield peer


def expected(task, *parts, **fields):
    return sending(parts, None, {"task_id": task.id, "context_id": task.context_id, **fields}).message


def said(task):
    return [message for message in task.history if message.role == wire.ROLE_USER]


def deciding(task, type):
    return data({"decisions": [{"type": type, "id": item["id"]} for item in pending(task)]})


async def test_the_first_message_keeps_every_part_and_field_and_is_stored_once(client, peer):
    parts = [
        wire.Part(text="[Notice] Twice stored?", media_type="text/plain", metadata={"lang": "en"}),
        data({"n": 1}),
        wire.Part(raw=b"a picture", media_type="image/png", filename="a.png"),
        wire.Part(url="https://images.invalid/b.jpg", media_type="image/jpeg"),
        "long " * 200_000,
        "hold",
    ]
    fields = {"message_id": "m1", "metadata": {"app": "desk"}, "reference_task_ids": ["earlier"]}
    first = await peer.send(*parts, configuration={"return_immediately": True}, **fields)
    release()
    task = await peer.send(*parts, **fields)
    assert said(first) == said(await peer.get(task)) == [expected(task, *parts, **fields)]
    (request, *_) = [
        x
        for x in (await client.get(f"/v1/threads/{task.context_id}/export")).text.splitlines()
        if "as_sent" in x
    ]
    assert (request.count("Twice stored?"), request.count("YSBwaWN0dXJl")) == (1, 1)


async def test_a_reply_in_words_is_there_once_and_its_id_serves_no_other(peer):
    task = await peer.send("ship", message_id="m1")
    for _ in range(2):
        done = await peer.send("Oslo", "by Monday", task_id=task.id, message_id="m2")
    assert said(done)[1:] == [expected(task, "Oslo", "by Monday", message_id="m2")]
    assert [x.parts[0].text for x in done.history[:3]] == ["ship", "Where to?", "Oslo"]
    with pytest.raises(errors.InvalidParamsError, match="another message"):
        await peer.send("Bergen", task_id=task.id, message_id="m2")


@pytest.mark.parametrize("text", ["refund\nrefund", 'refund\nclerk {"task": "refund"}'])
async def test_decisions_stay_in_their_message_after_what_they_answer(peer, text):
    task, replies = await peer.send(text), []
    while state(task) == "input_required":
        parts, name = ("Go ahead.", deciding(task, "approve")), f"m{len(replies)}"
        replies.append(expected(task, *parts, message_id=name))
        task = await peer.send(*parts, task_id=task.id, message_id=name)
    assert said(task)[1:] == replies
    assert sum("Approval is needed" in x.parts[0].text for x in task.history[:-2]) == 2


async def test_a_reply_that_ends_the_task_at_once_is_there_too():
    milestone = Milestone("done", "Done.", Verifier.person(), attempts=1)
    agent = Agent(ScriptedModel(["Done."]), name="shop", milestones=[milestone])
    async with (
        client_of(Server(agent, store="store.db", token=TOKEN)) as client,
        peer_at(client.base_url) as peer,
    ):
        task = await peer.send("Go.")
        part = deciding(task, "deny")
        task = await peer.send(part, task_id=task.id, message_id="m2")
        assert (state(task), said(task)[1:]) == ("failed", [expected(task, part, message_id="m2")])
