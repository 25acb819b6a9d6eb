"""Reading a thread and writing to it: Markdown, reasoning, drafts, files, the queue, and children."""

import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from stepwell import Agent, Message, Workflow, tool
from stepwell.models import Delta, ModelReply, Reasoning
from stepwell.server import Server
from tests.server import shop
from tests.server.console.pages import button, refresh, visit
from tests.server.serving import TOKEN, bearer, client_of, events, release, run

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]
ANN = bearer("as-ann")
OPENING = "# Totals\n\nIt is **done**.\n"
REST = f"""
| Item | Cost |
|---|--:|
| `tea` | 4 |

```python
print("<b>")
```

3. [The shop](https://shop.invalid/a) and [a trap](#/inbox)
4. ![A chart](https://images.invalid/secret.png) <img src=x> &#x202e;

{"Long. " * 800}The end."""


class Thinker:
    name = "scripted"

    async def respond(self, request, on_delta):
        on_delta(Delta("Let me add it up.", "reasoning"))
        on_delta(OPENING)
        await shop.released()
        return ModelReply(Message.assistant(Reasoning("Let me add it up."), OPENING + REST))


@tool(effect="read")
async def check(number: int):
    if number == 6:
        raise ValueError("It is six.")


@pytest_asyncio.fixture(loop_scope="session")
async def client(context):
    checks = Workflow("checks")
    checks.map(checks.input, check, name="each")
    agents = [shop.shop, Agent(Thinker(), name="thinker"), checks]
    server = Server(agents, store="store.db", token=TOKEN, authenticate=shop.authenticate)
    async with client_of(server) as client:
        yield client


async def send(page, text, when=None):
    await page.get_by_label("Message").fill(text)
    if when:
        await page.get_by_label("When the agent reads it").select_option(when)
    await button(page, "Send").click()
    await expect(page.get_by_label("Message")).to_have_value("")


async def test_reasoning_streams_and_an_answer_is_whole_formatted_and_fetches_nothing(page, client):
    started = await client.post("/v1/runs", json={"input": "Add.", "agent": "thinker"}, headers=ANN)
    thread = started.json()["thread"]
    await visit(page, client, f"threads/{thread}")
    await expect(page.locator(".thinking")).to_contain_text("Let me add it up.")
    await expect(page.locator(".draft strong")).to_have_text("done")
    async with client.stream("GET", f"/v1/threads/{thread}/events?reasoning=true", headers=ANN) as stream:
        async for _, event in events(stream):
            assert event["type"] != "reasoning_delta"
            if event["type"] == "text_delta":
                release()

    answer = page.locator(".answer")
    await expect(answer.get_by_role("cell")).to_have_text(["tea", "4"])
    await expect(answer.get_by_role("heading")).to_have_text("Totals")
    await expect(answer.locator("pre")).to_have_text('print("<b>")')
    await expect(answer.locator("ol[start='3'] li")).to_have_text(
        [
            "The shop (shop.invalid) and a trap (#/inbox)",
            "[Image, not loaded: A chart https://images.invalid/secret.png] <img src=x> U+202E",
        ]
    )
    await expect(answer.locator("a, img")).to_have_text(["The shop"])
    await expect(answer).to_contain_text("The end.")
    await expect(button(page, "Show as written")).to_be_in_viewport()
    await button(page, "Show as written").click()
    await expect(answer).to_contain_text("**done**")


async def test_messages_to_a_busy_thread_are_marked_and_placed_where_they_are_read(page, client):
    thread = (await run(client, "refund", ANN))["thread"]
    await visit(page, client, f"threads/{thread}", "as-ann")
    await send(page, "later", "queue")
    await send(page, "now", "steer")
    await expect(page.locator(".unread .delivery")).to_have_text([re.compile("^Steers"), "Queued"])
    await client.post(f"/v1/threads/{thread}/cancel")
    await refresh(page)
    await expect(page.locator(".delivery")).to_have_text(["The run ended before it was read", "Was queued"])

    await run(client, "refund", thread="t")
    await page.goto("about:blank")
    await visit(page, client, "threads/t")
    for_another_agent = {"thread": "t", "input": "other", "agent": "thinker", "on_busy": "steer"}
    await client.post("/v1/runs", json=for_another_agent)
    await send(page, "now", "steer")
    await expect(page.locator(".unread .delivery")).to_have_text(
        [re.compile("^Steers"), "Queued: it could not steer this run"]
    )
    release()
    await button(page, "Approve").click()
    await expect(page.locator(".delivery")).to_have_text(
        ["Steered the run", "Was queued: it could not steer"]
    )
    said = page.locator(".message:not(.draft) .prose")
    await expect(said).to_contain_text(["refund", "now", "now", "other", "Totals"])


async def test_a_draft_outlives_a_reload_but_not_its_writer_and_revives_no_thread(page, client, failures):
    failures.extend(["401", "404"])
    box, kept = page.get_by_label("Message"), "JSON.stringify([sessionStorage, localStorage])"
    thread = (await run(client, "hello", ANN))["thread"]
    await visit(page, client, f"threads/{thread}", "as-ann")
    await box.fill("Ann's secret")
    await page.reload()
    await expect(box).to_have_value("Ann's secret")
    await page.goto("about:blank")
    await visit(page, client, f"threads/{thread}")
    await expect(box).to_have_value("")
    assert "secret" not in await page.evaluate(kept)

    files = [{"name": name, "mimeType": "text/plain", "buffer": b"Notes."} for name in ("a.txt", "b.txt")]
    await page.locator("[type=file]").set_input_files(files)
    await button(page, "Remove a.txt").click()
    await send(page, "Read it.")
    await expect(page.locator(".user .file")).to_have_text(["b.txt text/plain, 6 bytes"])
    await expect(page.locator(".chosen li")).to_have_count(0)
    await expect(page.locator(".assistant:not(.draft)")).to_have_count(2)
    await expect(page.locator(".headline")).to_contain_text("Completed")

    async def delete_first(route):
        assert (await client.delete(f"/v1/threads/{thread}")).status_code == 204
        await route.continue_()

    await page.route("**/v1/runs", delete_first)
    await box.fill("Another secret")
    async with page.expect_response("**/v1/runs") as sent:
        await button(page, "Send").click()
    await refresh(page)
    await expect(page.get_by_label("What you had not sent")).to_have_value("Another secret")
    assert ((await sent.value).status, (await client.get("/v1/threads")).json()["items"]) == (404, [])
    await button(page, "Settings").click()
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert "secret" not in await page.evaluate(kept)


async def test_a_waiting_child_is_forked_and_goes_on_and_a_map_lists_all_its_items(page, client, failures):
    failures.append("422")
    (item,) = (await run(client, 'clerk {"task": "refund"}'))["result"]["pending"]
    await visit(page, client, f"threads/{item['thread']}")
    await button(page, "Fork").click()
    await button(page.get_by_role("dialog"), "Fork").click()
    await button(page.get_by_role("dialog", name="Calls are open"), "Fork").click()
    await page.get_by_label("Go on with").select_option("shop")
    await send(page, "Go on.")
    await expect(page.locator(".assistant:not(.draft)")).to_contain_text("Go on.")
    await expect(page.get_by_label("Go on with")).to_be_hidden()

    await run(client, list(range(103)), agent="checks", thread="m")
    await page.evaluate("location.hash = '#/threads/m/tree'")
    await page.get_by_role("button", name="each: ").click()
    await expect(page.locator(".picked li", has_text="It is six.")).to_contain_text("Item 6")
    await expect(page.get_by_text("20 items of 103")).to_be_visible()
    await button(page, "List all items").click()
    items = page.locator(".picked a")
    await expect(items).to_have_text([f"Item {n}" for n in range(100)])
    await button(page, "Next items").evaluate("(x) => { x.focus(); x.click(); x.click(); }")
    await expect(items).to_have_text(["Item 100", "Item 101", "Item 102"])
    await expect(page.get_by_text("Items 100 to 102 of 103")).to_be_focused()
    await button(page, "Previous items").click()
    await expect(items).to_have_count(100)
