"""What an app with many users needs: who owns what, who approved it, and results that a route can return."""

import json
import re
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel
from starlette.authentication import AuthCredentials, SimpleUser
from starlette.testclient import TestClient

from stepwell import Agent, Approve, Context, Limits, Runtime, tool
from stepwell.errors import NotFound, WrongOwner
from stepwell.testing import ScriptedModel, call


@tool(requires_approval=True)
def refund(ctx: Context):
    return {"for": ctx.metadata, "by": ctx.approved_by}


def support():
    return Agent(ScriptedModel([call("refund"), "Refunded."]), name="support", tools=[refund])


async def test_an_approved_call_runs_as_its_owner_and_knows_who_approved_it():
    async with Runtime(support()) as runtime:
        (item,) = (await runtime.run("Refund.", thread="t", owner="ann", metadata={"user": "ann"})).pending
    async with Runtime(support()) as runtime:
        await runtime.run(decisions=[Approve(item.id, by="sue")], metadata={"user": "sue", "note": "Fine."})
        (result,) = (await runtime.snapshot("t")).messages[2].results
    assert json.loads(result.text) == {"for": {"user": "ann", "note": "Fine."}, "by": "sue"}


@pytest.mark.each_store
async def test_an_item_of_a_child_and_its_thread_name_their_owner():
    lead = Agent(
        ScriptedModel([call("support", task="Refund."), "Done."]), name="lead", subagents=[support()]
    )
    async with Runtime(lead) as runtime:
        (item,) = (await runtime.run("Go.", thread="t", owner="ann")).pending
        assert item.owner == (await runtime.thread(item.thread)).owner == "ann"
        with pytest.raises(WrongOwner):
            await runtime.run(decisions=[Approve(item.id)], owner="bob")
        await runtime.run(decisions=[Approve(item.id)])
        assert await runtime.pending_item(item.id) == item
        for find in (runtime.thread, runtime.pending_item):
            with pytest.raises(NotFound):
                await find("other")


def test_a_result_as_a_dict_is_json_and_its_repr_shows_its_output():
    class Due(BaseModel):
        day: date

    agent = Agent(ScriptedModel([call("final_answer", day="2030-01-02")]), output_type=Due)
    result = agent.run_sync("When?")
    assert json.loads(json.dumps(result.to_dict()))["output"] == {"day": "2030-01-02"}
    assert "output=Due(day=" in repr(result) and "answer=" not in repr(result)
    waiting = support().run_sync("Refund.")
    shown = json.loads(json.dumps(waiting.to_dict()))
    assert (shown["output"], shown["pending"]) == (None, [waiting.pending[0].to_dict()])


def test_the_manuals_web_app_lets_only_another_manager_approve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/operating/workers.md").read_text("utf-8")
    names = {"agent": support()}
    recipe = re.search(r"## In a web app.*?```python\n(.*?)```", page, re.S)[1]
    exec(f"import asyncio\nfrom stepwell import Runtime\n{recipe}", names)

    @names["app"].middleware("http")
    async def sign_in(request, call_next):
        user = request.headers["user"]
        request.scope.update(user=SimpleUser(user), auth=AuthCredentials(["manager"] * (user != "bob")))
        return await call_next(request)

    with TestClient(names["app"]) as client:
        (item,) = client.post("/chat/1?text=Refund", headers={"user": "ann"}).json()["pending"]
        answers = [client.post(f"/approve/{item['id']}", headers={"user": x}) for x in ("ann", "bob", "sue")]
    assert [answer.status_code for answer in answers] == [403, 403, 200]
    assert answers[-1].json()["output"] == "Refunded."


async def test_a_decision_sent_again_with_a_higher_limit_does_not_change_the_user():
    def whose(ctx: Context):
        return ctx.metadata["user"]

    agent = Agent(ScriptedModel([call("refund"), call("whose"), "Done."]), tools=[refund, whose])
    async with Runtime(agent) as runtime:
        waiting = await runtime.run("Go.", thread="t", metadata={"user": "ann"}, limits=Limits(steps=1))
        for limits in (None, Limits(steps=5)):
            await runtime.run(
                decisions=[Approve(waiting.pending[0].id)], metadata={"user": "sue"}, limits=limits
            )
        assert (await runtime.snapshot("t")).messages[-2].results[0].text == "ann"
