"""The inbox at volume and at its edges, signing in, and a server that fails."""

import json
import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from stepwell import Agent, Context, NeedClarification, Rule, ToolError, Workflow
from stepwell.server import Server
from tests.server import shop
from tests.server.console.pages import button, card, link, refresh, visit
from tests.server.serving import TOKEN, bearer, client_of, ledger, result, run
from tests.support.runs import until

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]
BIG = 2**53 + 1
# Hundreds of real items would take too long, so the page answers for them itself, with copies of one.
LONG_QUEUE = """(item) => {
  const real = fetch;
  window.decided = 0;
  const copy = (n) => ({ ...item, id: `${n}`, tool: `tool${n}`, closed: n < decided && { how: "expired" } });
  window.fetch = async (url, init) => {
    if (!url.startsWith("v1/pending")) return real(url, init);
    const [, , id, part] = url.split("/");
    const items = Array.from({ length: 25 }, (_, n) => copy(decided + n));
    return Response.json(part ? { asides: [] } : id ? copy(Number(id)) : { items, next: "more" });
  };
}"""
DECIDE_ALL = """(count) => {
  window.decided = count;
  document.querySelector(".pager").scrollIntoView();
  dispatchEvent(new Event("online"));
}"""
LONG = "w" * 150
SCHEMA = {
    "type": "object",
    "properties": {
        "value": {"$ref": "#/$defs/Size"},
        "speed": {"oneOf": [{"const": "x", "title": f"Express {LONG}"}, {"const": "s", "title": "Slow"}]},
        "extras": {"type": "array", "items": {"enum": ["gift", "card"]}},
        "remark": {"type": "string"},
    },
    "required": ["value", "speed"],
    "$defs": {"Size": {"enum": [1, BIG]}},
}


async def pack(ctx: Context):
    return ctx.answers[0] if ctx.answers else NeedClarification("How?", SCHEMA)


async def book():
    return "Booked."


async def board():
    raise ToolError("No seats.")


def agents():
    too_much = Rule.deny("refund", when=lambda ctx, arguments: arguments["cents"] > 900, reason="Too much.")
    till = Agent(shop.Parrot(), name="till", tools=[shop.refund, shop.charge, pack], rules=[too_much])
    trip = Workflow("trip")
    trip.tool(board, after=trip.tool(book, undo=shop.crash))
    return [till, trip]


@pytest_asyncio.fixture(loop_scope="session")
async def client(context):
    options = {"token": TOKEN, "authenticate": shop.authenticate, "authorize": shop.authorize}
    async with client_of(Server(agents(), store="store.db", **options)) as client:
        yield client


async def test_every_item_of_a_long_queue_comes_up(page, client):
    await run(client, "refund")
    (item,) = (await client.get("/v1/pending")).json()["items"]
    await visit(page, client, "threads")
    await expect(link(page, "Inbox")).to_have_attribute("data-count", "1")
    await page.evaluate(LONG_QUEUE, item)
    await link(page, "Inbox").click()
    for decided in range(25, 226, 25):
        await page.locator("article h2").get_by_text(f"tool{decided - 1}", exact=True).wait_for()
        await page.evaluate(DECIDE_ALL, decided)
    await page.get_by_text("tool249", exact=True).wait_for()
    assert await page.locator("article").count() < 200


async def test_cards_on_a_phone_tell_what_led_to_them_and_what_became_of_them(page, client):
    await page.set_viewport_size({"width": 320, "height": 700})
    await run(client, "Good morning.", thread="t")
    charging = await run(client, "charge", thread="t")
    packing = await run(client, "pack")
    for order in ("invalid", "denied"):
        await run(client, f'refund {{"order": "{order}-{LONG}"}}')
    await run(client, {}, agent="trip")
    await visit(page, client)
    charge, question = card(page, "Outcome unknown"), card(page, "How?")
    invalid, denied = card(page, "invalid-w").first, card(page, "denied-w")
    await expect(charge.locator(".quoted .prose")).to_have_text("charge")
    key = charging["result"]["pending"][0]["call_id"]
    await expect(charge.locator(".attempt dd")).to_have_text([re.compile(r"T[\d:.]+Z"), key])
    await expect(card(page, "Undo failed")).to_contain_text("It broke. It may have done some")

    await expect(link(card(page, "Undo failed"), "Thread: thread_")).to_be_visible()
    await button(charge, "It went through").click()
    await page.keyboard.type("Seen at the bank.")
    await button(question, "Answer").click()
    await question.get_by_label("value").select_option(label=str(BIG))
    await question.get_by_label("speed").select_option(label="Slow")
    await question.get_by_label("gift").check()
    for each, cents in ((invalid, '"lots"'), (denied, "901")):
        await button(each, "Edit").click()
        await each.get_by_label("cents").fill(cents)
    outside = "(all) => all.filter((x) => x.getBoundingClientRect().right > innerWidth).length"
    assert await page.locator(".card, .card :not(.source *)").evaluate_all(outside) == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320
    await button(charge, "Yes, it went through").click()
    await button(question, "Send answer").click()
    for each in (invalid, denied):
        await button(each, "Approve with changes").click()
    assert "took effect. Their note: Seen at the bank." in (await result(client, charging["id"]))["output"]
    answer = (await result(client, packing["id"]))["output"].removeprefix("Done: ")
    assert json.loads(answer) == {"value": BIG, "speed": "s", "extras": ["gift"]}
    await refresh(page)
    await expect(denied.get_by_role("status")).to_contain_text(re.compile("did not run: .* Too much.", re.S))
    await expect(invalid.get_by_role("status")).to_contain_text("not run: The edited arguments are invalid")
    assert "Approved" not in await page.locator(".cards").inner_text() and ledger() == ["charge"]


async def test_filters_an_aside_a_grant_and_the_history(page, client):
    packing = await run(client, "pack")
    waiting = await run(client, "refund", bearer("as-ann"))
    await visit(page, client)
    await page.get_by_label("Owner").select_option("ann")
    await expect(page.locator(".total")).to_have_text("1 of 2 waiting")
    first, last = [await page.get_by_label(name).bounding_box() for name in ("Kind", "Older than")]
    assert first["y"] == last["y"]
    await page.get_by_text("Ask the agent").click()
    await page.get_by_label("Your question").fill("Why?")
    async with page.expect_request("**/v1/runs") as asked:
        await button(page, "Ask").click()
    assert (await asked.value).post_data_json["must_exist"]
    await expect(page.locator(".asides .quoted")).to_have_count(2)
    await button(page, "Always allow").click()
    await page.get_by_label("Only for the same order").uncheck()
    await button(page, "Approve, and later calls too").click()
    await result(client, waiting["id"])
    await client.post(f"/v1/runs/{packing['id']}/cancel", json={})
    await link(page, "History").click()
    await expect(page.locator(".row")).to_contain_text(["Withdrawn", "annApproved for later calls too"])
    await link(page, "Grants").click()
    await expect(page.get_by_role("term")).to_have_text(["cents"])
    await button(page, "Revoke").click()
    await button(page.get_by_role("dialog"), "Revoke").click()
    await expect(page.get_by_text("No grants")).to_be_visible()


async def test_a_thread_that_no_longer_matches_the_filter_does_not_keep_its_badge(page, client):
    waiting = await run(client, "refund")
    await visit(page, client, "threads?status=waiting")
    await expect(page.locator(".row .badge")).to_have_text("Waiting")
    await client.post(f"/v1/runs/{waiting['id']}/cancel", json={})
    await refresh(page)
    await expect(page.locator(".row .badge")).to_have_text("Cancelled")


async def test_the_page_tells_who_is_signed_in_and_when_the_server_fails(page, client, failures):
    failures.extend(["401", "500"])
    held = []
    await page.route(re.compile("/v1/(me|rights)$"), lambda route: held.append(route), times=2)
    await visit(page, client, token="as-ann")
    controls = (link(page, "Threads"), button(page, "New thread"))
    places = [await control.bounding_box() for control in controls]
    await until(lambda: len(held) == 2)
    for route in held:
        await route.continue_()
    await expect(page.get_by_text("Signed in as ann")).to_be_visible()
    await expect(link(page, "Operations")).to_be_visible()
    assert [await control.bounding_box() for control in controls] == places
    await page.route("**/v1/pending*", lambda route: route.fulfill(status=500, json={}))
    await refresh(page)
    await expect(page.get_by_text("The server is failing")).to_be_visible()
    await page.unroute("**/v1/pending*")
    await refresh(page)
    await expect(page.get_by_text("The server is failing")).to_be_hidden()

    await page.goto(f"{client.base_url}#token=wrong")
    await expect(page.get_by_text("is wrong, or has expired")).to_be_visible()
    assert "Signed in as" not in await page.content()
    await button(page, "Go on with the earlier sign-in").click()
    await expect(page.get_by_text("Signed in as ann")).to_be_visible()
    await page.goto(f"{client.base_url}#token=as-bob")
    await expect(page.get_by_text("The user has changed. You are now signed in as bob.")).to_be_visible()
