"""The console as a person uses it, in Chromium, against a real server."""

import json
import re
import time
from urllib.parse import quote

import pytest
from fastapi import FastAPI
from playwright.async_api import expect

from stepwell.server import Server
from stepwell.stores.protocol import Clock
from tests.server import shop
from tests.server.console.desk import HOSTILE
from tests.server.console.pages import button, card, link, refresh, visit
from tests.server.serving import TOKEN, Process, bearer, client_of, ledger, release, result, run
from tests.support.runs import until

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]
BIG = 2**53 + 1


async def decide(client, waiting, **decision):
    path = f"/v1/pending/{waiting['result']['pending'][0]['id']}/decision"
    assert (await client.post(path, json=decision)).status_code == 200


async def test_the_token_leaves_the_address_is_kept_and_is_asked_for_when_missing(page, client, failures):
    failures.append("401")
    await visit(page, client)
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await page.reload()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert TOKEN not in page.url
    await button(page, "Settings").click()
    await button(page, "Sign out").click()
    for token, text in (("wrong", "does not accept that token"), (TOKEN, "Nothing is waiting")):
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text(text)).to_be_visible()
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_a_double_tap_decides_once_and_moves_nothing(page, client):
    await page.set_viewport_size({"width": 360, "height": 740})
    runs, posts = [await run(client, f'refund {{"order": "{order}"}}') for order in ("B1", "B2")], []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    await visit(page, client)
    second = button(card(page, "B2"), "Approve")
    await expect(button(card(page, "B1"), "Approve")).to_be_enabled()
    await button(card(page, "B1"), "Approve").scroll_into_view_if_needed()
    place = await second.bounding_box()
    first = await button(card(page, "B1"), "Approve").bounding_box()
    await page.mouse.dblclick(first["x"] + 20, first["y"] + 20)  # A locator's own click may scroll the page.
    await expect(card(page, "B1")).to_contain_text("Approved")
    await run(client, "ship")
    await refresh(page)
    await expect(card(page, "Where to?")).to_be_visible()
    await result(client, runs[0]["id"])
    assert (await second.bounding_box(), len(posts), ledger()) == (place, 1, ["refund B1 500"])
    assert await page.evaluate("document.querySelector('.page').scrollWidth") <= 360
    await button(page, "Clear decided").click()
    await expect(page.get_by_role("article")).to_have_count(2)


async def test_arguments_are_shown_and_edited_exactly(page, client):
    arguments = {"account": BIG, "note": "a\u202eb\u200b\r\n\x00"}
    waiting = await run(client, f"pay {json.dumps(arguments)}", agent="teller")
    await visit(page, client)
    await expect(page.get_by_role("definition")).to_have_text([str(BIG), re.compile("^aU.202Eb"), "0.5"])
    await expect(page.locator("dd mark")).to_have_text(["U+202E", "U+200B", "U+000D", "U+0000"])
    await button(page, "Edit").click()
    await page.get_by_label("rate").fill("1,5")
    await button(page, "Approve with changes").click()
    await expect(page.get_by_role("alert")).to_contain_text("rate is not valid JSON")
    await page.get_by_label("rate").fill("1.5")
    await button(page, "Edit as JSON").click()
    await button(page, "Approve with changes").click()
    await result(client, waiting["id"])
    assert ledger() == [f"pay {BIG} {arguments['note']!a} 1.5"]

    text = (
        r'{"2": 1.0, "1": -1e400, "__proto__": [[], {}, null, true], "a\\": "\"]}, :", '
        f'"": {{"big": {BIG}}}}}'
    )
    both_ways = "text => import('./console/json.js').then((x) => x.stringify(x.parseData(text)))"
    assert await page.evaluate(both_ways, text) == text


async def test_a_message_whose_answer_was_lost_is_not_run_twice(page, client, failures):
    async def lose(route):
        await route.fetch()
        await route.abort()

    failures.append("net::ERR_FAILED")
    await run(client, "one", thread="t")
    await visit(page, client, "threads/t")
    await page.route("**/v1/runs", lose, times=1)
    await page.get_by_label("Message").fill("two")
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_be_visible()
    await button(page, "Send").click()
    await expect(page.get_by_label("Message")).to_have_value("")
    assert len((await client.get("/v1/runs")).json()["items"]) == 2


async def test_each_kind_of_item_is_settled_in_plain_words(page, client):
    cases = [
        ("shop", "ship", "Answer", "Oslo", "Send answer", "shipped to Oslo"),
        ("shop", "refund", "Deny", "Too much.", "Deny this call", "Too much."),
        ("shop", "locate", "Give result", "Bergen", "Send result", "Bergen"),
        ("shop", "charge", "It went through", None, "Yes, it went through", "took effect"),
        ("careful", "I promise.", "Send it", None, None, "I promise."),
        ("builder", "Release.", "Yes, it is done", None, None, "It is out."),
    ]
    tools = [{"name": "locate"}]
    runs = [await run(client, text, agent=agent, frontend_tools=tools) for agent, text, *_ in cases]
    await visit(page, client)
    cards = page.get_by_role("article")
    for number, (_, _, choice, typed, _, _) in enumerate(cases):
        await button(cards.nth(number), choice).click()
        if typed:
            await page.keyboard.type(typed)
    for number, (*_, confirm, output) in enumerate(cases):
        if confirm:
            await button(cards.nth(number), confirm).click()
        assert output in (await result(client, runs[number]["id"]))["output"]


async def test_an_uncertain_call_is_repeated_only_after_a_warning(page, client):
    await run(client, "charge", thread="t")
    await visit(page, client, "threads/t")
    await button(page, "It did not: try again").click()
    await expect(page.get_by_text("this may do it twice")).to_be_visible()
    assert ledger() == ["charge"]
    await button(page, "Yes, do it again").click()
    await button(page, "I cannot tell").click()
    await button(page, "Leave it unknown").click()
    await expect(page.locator(".headline")).to_contain_text("Completed")
    assert ledger() == ["charge", "charge"]


async def test_a_lost_race_says_who_won_and_keeps_what_was_typed(page, client, failures):
    failures.append("409")
    waiting = await run(client, "refund")
    await visit(page, client)
    await button(page, "Deny").click()
    await page.keyboard.press("Escape")
    await expect(button(page, "Deny")).to_be_focused()
    await page.keyboard.press("Enter")
    await page.keyboard.type("Not this one")

    async def lose(route):
        await decide(client, waiting, type="approve")
        await route.continue_()

    client.headers["Authorization"] = "Bearer as-manager"
    await page.route("**/decision", lose)
    await button(page, "Deny this call").click()
    await expect(page.get_by_text("Your decision came too late. Approved by manager")).to_be_visible()
    await expect(page.get_by_label("Reason")).to_have_value("Not this one")


async def test_an_item_that_expires_says_so_in_its_place(page, client, monkeypatch):
    (item,) = (await run(client, "refund", agent="hasty"))["result"]["pending"]
    await visit(page, client, f"inbox/{item['id']}")
    await expect(button(page, "Approve")).to_be_visible()
    monkeypatch.setattr(Clock, "now", lambda self: time.time() + 3600)
    await expect(page.get_by_text("Expired before anyone decided")).to_be_visible()
    await expect(button(page, "Approve")).to_have_count(0)


async def test_a_new_thread_streams_and_a_refresh_leaves_the_draft(page, client):
    await visit(page, client, "threads")
    await button(page, "Start a thread").click()
    await page.get_by_label("Message").fill("slowly one two three four five")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator(".draft")).to_have_text("slowly one two")
    await page.reload()
    await expect(page.locator(".draft")).to_have_text("slowly one two")
    await page.keyboard.type("/ref")
    release()
    await expect(page.locator(".headline")).to_contain_text("Completed")
    await page.keyboard.type("und\n")
    await button(page, "Approve").click()
    answers = page.locator(".assistant:not(.draft) .prose")
    await expect(answers).to_have_text(["slowly one two three four five", "Done: refunded A77"])
    await expect(page.get_by_label("Message")).to_have_value("")


async def test_a_rejected_answer_is_marked_for_a_reviewer_and_hidden_from_the_owner(page, client):
    thread = (await run(client, "[Notice] Release.", bearer("as-ann"), agent="strict"))["thread"]
    answers = page.locator(".assistant:not(.draft)")
    await visit(page, client, f"threads/{thread}", "as-ann")
    await expect(answers.locator(".prose")).to_have_text(["It is out."])
    await expect(page.locator(".user .prose")).to_have_text(["[Notice] Release."])
    await page.goto("about:blank")
    await visit(page, client, f"threads/{thread}")
    await expect(answers).to_have_text(
        [re.compile("Not acceptedIt is nearly out"), re.compile(r"[\dM]It is out")]
    )
    await expect(page.locator(".user .prose")).to_have_text(["[Notice] Release."])


async def test_hostile_text_stays_text_in_every_view(page, client):
    async def check():
        await expect(page.locator("body")).to_contain_text("<img src=x")
        made = "main img, dialog img, body script, body style, a:not([href^='#/']), [onerror]"
        assert (await page.locator(made).count(), await page.title() == "1") == (0, False)

    name = "javascript:alert(1)//<img src=x>?#%"
    await run(client, HOSTILE, thread=name, agent="teller", images=["https://images.invalid/a.png"])
    paying = await run(client, f"pay {json.dumps({'account': 1, 'note': HOSTILE})}", thread=name)
    await decide(client, paying, type="approve")
    await run(client, "pick", thread=name)
    await run(client, HOSTILE, thread="w", agent="broken")
    await visit(page, client)
    await button(page, "Answer").click()
    await page.get_by_label("Your answer").select_option(label=HOSTILE)
    await check()
    await link(page, "Thread:").click()
    await page.locator("summary", has_text="pay").click()
    await expect(page.locator(".call pre").last).to_have_text(HOSTILE)
    await expect(page.locator(".assistant .prose").first).to_have_text(HOSTILE)
    await check()
    await link(page, "Timeline").click()
    await page.locator("summary", has_text="Model asked").last.click()
    await button(page, "What the model saw").click()
    await expect(page.get_by_role("dialog")).to_contain_text(HOSTILE)
    await check()
    await visit(page, client, "threads")
    await expect(page.locator(".row")).to_have_count(2)
    await check()
    await visit(page, client, "threads/w/tree")
    await page.get_by_role("button", name="fail: failed").click()
    await expect(page.locator(".picked")).to_contain_text(HOSTILE)
    await check()


async def test_the_timeline_shows_a_retry_what_the_model_saw_and_forks_from_a_step(page, client):
    for text in ("flaky", "second"):
        await run(client, text, thread="t", agent="teller")
    await visit(page, client, "threads/t/timeline")
    await expect(page.locator(".stats dd")).to_have_text(["45", "–", "3", "2", "1", "0", "0"])  # noqa: RUF001
    replied = page.locator("summary", has_text="Model replied").first
    await expect(replied).to_contain_text(re.compile(r"Tool planning.* m?s10 in, 5 out"))
    await replied.click()
    await button(page, "What the model saw").click()
    await expect(page.get_by_role("dialog").locator(".turn")).to_have_text(["1. Userflaky"])
    await page.keyboard.press("Escape")
    await expect(button(page, "What the model saw")).to_be_focused()
    await replied.click()
    await page.locator("summary", has_text="Run ended").first.click()
    await button(page, "Fork from here").click()
    await button(page.get_by_role("dialog"), "Fork").click()
    await expect(page.get_by_text("Forked from")).to_be_visible()
    await expect(page.locator(".message:not(.draft) .prose")).to_have_text(["flaky", "Done: It worked."])


async def test_cancel_export_and_delete(page, client, failures):
    failures.append("404")
    await client.post("/v1/runs", json={"input": "slowly a b", "thread": "a/b"})
    await visit(page, client, f"threads/{quote('a/b', safe='')}")
    await button(page, "Cancel run").click()
    await page.keyboard.type("Enough.")
    await button(page, "Cancel the run").click()
    await expect(page.locator(".note")).to_have_text("CancelledEnough.")
    async with page.expect_download() as download:
        await button(page, "Export").click()
    saved = await (await download.value).path()
    assert saved.read_bytes() == (await client.get("/v1/threads/a%2Fb/export")).content
    await button(page, "Delete").click()
    await button(page, "Delete for good").click()
    await expect(page.get_by_text("No threads yet")).to_be_visible()
    await page.go_back()
    await expect(page.get_by_text("No such thread")).to_be_visible()


async def test_threads_are_filtered_paged_and_reached_by_keys(page, client):
    await run(client, "refund")
    for number in range(51):
        await run(client, f"hello {number}", agent="teller")
    await visit(page, client)
    await page.keyboard.press("t")
    rows = page.locator(".row")
    await expect(rows).to_have_count(50)
    await run(client, "the newest", agent="teller")
    await refresh(page)
    await expect(button(page, "Show changes")).to_be_visible()
    await expect(rows.first).to_contain_text("hello 50")
    await link(page, "Older").click()
    await expect(rows).to_have_count(2)
    await page.get_by_label("Status").select_option("waiting")
    await expect(rows).to_have_count(1)
    await page.get_by_label("Agent").select_option("teller")
    await expect(page.get_by_text("No threads match")).to_be_visible()
    await link(page, "Show all threads").click()
    await expect(rows).to_have_count(50)
    for key in ("j", "j", "j", "k", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", level=1)).to_have_text("hello 50")


async def test_a_graph_and_its_tree_follow_the_run(page, client):
    await run(client, ["hello", "refund"], agent="batch", thread="t")
    await visit(page, client, "threads/t")
    await expect(card(page, "clerk")).to_be_visible()
    await link(page, "Tree").click()
    await expect(page.get_by_role("button", name="tasks: waiting. 1/2")).to_be_visible()
    await expect(link(page, "clerk: waiting")).to_be_visible()
    await decide(client, await run(client, None, thread="t"), type="approve")
    await expect(link(page, "clerk: completed")).to_have_count(2)
    await page.get_by_role("button", name="paid: waiting").press("Enter")
    await button(page, "Send this event").click()
    await page.keyboard.type("in full")
    await button(page, "Send").click()
    await expect(page.get_by_role("button", name="paid: completed")).to_be_visible()
    await link(page, "Conversation").click()
    await expect(page.locator(".assistant pre")).to_contain_text("in full")


async def test_a_typed_input_starts_from_an_outline_and_keeps_its_digits(page, client):
    await visit(page, client)
    await page.keyboard.press("n")
    await page.get_by_label("Agent").select_option("typed")
    await expect(page.get_by_label("Input")).to_have_value('{\n  "number": 0\n}')
    await page.get_by_label("Input").fill(f'{{"number": {BIG}}}')
    await button(page, "Start").click()
    await expect(page.locator(".assistant pre")).to_contain_text(f"Page {BIG}.")


async def test_a_long_thread_is_followed_and_paged_within_a_bound(page, client):
    await client.post("/v1/runs", json={"input": "Read.", "agent": "reader", "thread": "t"})
    await visit(page, client, "threads/t/timeline")
    await expect(page.locator(".step").last).to_contain_text("Run ended")

    async def numbers():
        found = [int(text) for text in await page.locator(".seq").all_text_contents()]
        assert (found, len(found) <= 600) == (list(range(found[0], found[-1] + 1)), True)
        return found

    for name in ("Earlier", "Earlier", "Earlier", "Later"):
        first = (await numbers())[0]
        await button(page, name).click()
        await expect(page.locator(".seq").first).not_to_have_text(str(first))
    await expect(page.locator(".step", has_text="Compaction").first).to_be_attached()
    await page.get_by_label("Go to record").fill("77")
    await page.keyboard.press("Enter")
    await expect(page.locator(".seq").first).to_have_text("77")
    await button(page, "Latest").click()
    await expect(page.locator(".step").last).to_be_in_viewport()
    await expect(page.locator(".step").last).to_contain_text("Run ended")


async def test_a_restart_is_ridden_out_with_the_draft_and_the_stream(lone_page, failures):
    page = lone_page
    failures.append("net::ERR_")
    with Process() as process:
        await page.goto(f"{process.url}/#token={TOKEN}")
        await button(page, "New thread").click()
        await page.get_by_label("Message").fill("slowly one two three")
        await button(page, "Start").click()
        await expect(page.locator(".draft")).to_have_text("slowly one")
        process.kill()
        await page.get_by_label("Message").fill("Are you there?")
        await button(page, "Send").click()
        await expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
        await expect(page.get_by_text("Reconnecting")).to_be_visible()
        release()
        process.start()
        await expect(page.locator(".assistant:not(.draft) .prose")).to_have_text(["slowly one two three"])
        await expect(page.get_by_text("Reconnecting")).to_be_hidden()
        await expect(page.get_by_label("Message")).to_have_value("Are you there?")
        await link(page, "Timeline").click()
        await expect(page.locator(".step", has_text="the last process died")).to_be_visible()
        await page.close()


async def test_under_a_prefix_a_cookie_signs_in_and_rights_say_what_is_offered(lone_page, failures):
    page = lone_page
    failures.extend(["403", "404"])
    may_approve = True

    def authorize(principal, action, thread):
        return shop.authorize(principal, action, thread) if may_approve or action != "approve" else False

    def authenticate(request):
        return request.cookies.get("user")

    server = Server(shop.agents, store="other.db", authenticate=authenticate, authorize=authorize)
    app = FastAPI(lifespan=server.lifespan)
    app.mount("/deep/agents", server)
    async with client_of(app, prefix="/deep/agents") as client:

        async def enter(user, route):
            await page.goto("about:blank")
            await page.context.add_cookies([{"name": "user", "value": user, "url": str(client.base_url)}])
            await page.goto(f"{str(client.base_url).rstrip('/')}#/{route}")

        thread = (await run(client, "refund", {"Cookie": "user=ann"}))["thread"]
        await enter("bob", f"threads/{thread}")
        await expect(page.get_by_text("No such thread")).to_be_visible()
        await enter("ann", f"threads/{thread}")
        await expect(page.get_by_text("Waiting for someone who may decide")).to_be_visible()
        await expect(page.locator(".tools button:visible")).to_have_text(["Cancel run", "Fork"])
        await link(page, "Timeline").click()
        await page.locator("summary", has_text="Model asked").click()
        await expect(page.locator(".disclosed button")).to_have_text(["Fork from here"])
        await enter("manager", f"threads/{thread}")
        await expect(page.get_by_text("not write to it")).to_be_visible()

        async def revoke(route):
            nonlocal may_approve
            may_approve = False
            response = await route.fetch()
            may_approve = True
            await route.fulfill(response=response)

        await page.route("**/decision", revoke, times=1)
        await button(page, "Approve").click()
        await expect(page.get_by_role("alert")).to_contain_text("lacks the right")
        await button(page, "Approve").click()
        await expect(page.get_by_text("Approved by manager")).to_be_visible()
        assert await until(ledger) == ["refund A77 500"]
        await page.close()
