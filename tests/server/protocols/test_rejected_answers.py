"""An answer that a check or an output type rejects is shown to no client, and the accepted one is."""

import json
from dataclasses import dataclass

import pytest

from stepwell import Agent, Capability, Milestone, Verifier
from stepwell.server import Server
from stepwell.testing import ScriptedModel, call
from tests.cli.helpers import stepwell
from tests.server import shop
from tests.server.protocols.test_text_as_input import a2a, ag_ui, ai_sdk, send
from tests.server.serving import TOKEN, bearer, events, result, run


@dataclass
class Report:
    words: str


def agent(name, *replies, **options):
    return Agent(ScriptedModel(list(replies)), name=name, **options)


def checked(attempts=3):
    verifier = Verifier.function(lambda ctx, answer: "WRONG" not in str(answer))
    return [Milestone("done", "It is right.", verifier, attempts=attempts)]


class Check(Capability):
    def on_answer(self, ctx, answer):
        return "It is not right." if "WRONG" in str(answer) else None


def final(text, words):
    return [text, call("final_answer", words=words)]


RIGHT = '{"words": "RIGHT"}'
ACCEPTING = [
    agent("claim", "WRONG", "RIGHT", milestones=checked()),
    agent("typed_claim", '{"words": "WRONG"}', RIGHT, milestones=checked(), output_type=Report),
    agent("called_claim", final("", "WRONG"), final("", "RIGHT"), milestones=checked(), output_type=Report),
    agent("hooked", "WRONG", "RIGHT", capabilities=[Check()]),
    agent("hooked_call", final("", "WRONG"), final("", "RIGHT"), capabilities=[Check()], output_type=Report),
    agent(
        "hooked_claim",
        "WRONG",
        "RIGHT",
        capabilities=[Check()],
        milestones=[Milestone("x", "X.", lambda *_: True)],
    ),
    agent("invalid_text", '{"WRONG": 1}', RIGHT, output_type=Report),
    agent("invalid_call", final("WRONG", ["no text"]), final("RIGHT", "RIGHT"), output_type=Report),
]
FAILING = [
    agent("hopeless", "WRONG", milestones=checked(1)),
    agent(
        "hopeless_text", call("final_answer", answer="WRONG"), milestones=checked(1), output_type=str | None
    ),
    agent("never_passed", "WRONG", "WRONG", "WRONG", capabilities=[Check()]),
    agent("never_valid", "WRONG", "WRONG", "WRONG", output_type=Report),
]
agents = [
    *ACCEPTING,
    *FAILING,
    agent("signed", "RIGHT", milestones=[Milestone("x", "X.", Verifier.person())]),
]


@pytest.fixture
def server():
    return Server(agents, store="store.db", token=TOKEN, authenticate=shop.authenticate)


def a2a_stream(*case):
    path, body = a2a(*case)
    return path, body | {"method": "SendStreamingMessage"}


@pytest.mark.parametrize("door", [ag_ui, ai_sdk, a2a, a2a_stream])
async def test_a_protocol_gives_only_the_accepted_answer_also_when_it_is_asked_again(client, door):
    client.headers.update(bearer("as-ann"))
    for each in ACCEPTING + FAILING:
        for _ in range(2):
            text = (await send(client, door, each.name, "Go.", each.name)).text
            text = "".join(x for x in text.splitlines() if '"transient":true' not in x)  # The answer so far.
            assert ("WRONG" in text, "RIGHT" in text) == (False, each in ACCEPTING), (each.name, text)


async def test_the_api_shows_a_claim_only_to_who_may_review_it(client):
    ann = bearer("as-ann")
    for each in (x for x in ACCEPTING + FAILING if x.milestones):
        done = await run(client, "Go.", ann, agent=each.name)
        records = f"/v1/threads/{done['thread']}/records"
        for path in (records, f"/v1/runs/{done['id']}/events", f"/v1/runs/{done['id']}"):
            text = (await client.get(path, headers=ann)).text
            assert ("WRONG" in text, "RIGHT" in text) == (False, each in ACCEPTING), (each.name, text)
        assert "WRONG" in (await client.get(records)).text


async def test_the_api_tells_that_a_typed_answer_was_not_accepted(client):
    done = await run(client, "Go.", bearer("as-ann"), agent="invalid_text")
    page = (await client.get(f"/v1/threads/{done['thread']}/records", headers=bearer("as-ann"))).json()
    assert [x["source"] for x in page["items"] if x["type"] == "noted"] == ["output"]


async def test_an_answer_that_a_person_verifies_comes_once_they_have(client):
    ann = bearer("as-ann")
    path, body = ag_ui("signed", "Go.", "t")
    assert "RIGHT" not in (await client.post(path, json=body, headers=ann)).text
    (item,) = (await client.get("/v1/pending")).json()["items"]
    await client.post(f"/v1/pending/{item['id']}/decision", json={"type": "approve"})
    await result(client, item["run_id"])
    told = [event async for _, event in events(await client.post(path, json=body, headers=ann))]
    assert [x.get("delta") for x in told if x["type"].startswith(("TEXT", "MESSAGES"))] == [
        None,
        "RIGHT",
        None,
    ]


def test_the_command_prints_only_the_accepted_answer():
    for each in ACCEPTING + FAILING:
        out = stepwell("run", f"{__name__}:agents", "Go.", "--agent", each.name).out
        assert ("WRONG" in out, "RIGHT" in out) == (False, each in ACCEPTING), (each.name, out)
        if each.output and each in ACCEPTING:
            assert json.loads(out.splitlines()[-1]) == {"words": "RIGHT"}
