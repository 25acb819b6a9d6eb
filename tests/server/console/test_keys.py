"""No key takes any decision but the one in focus."""

import pytest
from playwright.async_api import expect

from tests.server.console.pages import button, visit
from tests.server.serving import ledger, result, run

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]
# An agent and a message for each kind of card, with the choices that open a form.
CARDS = [
    ("shop", "refund", ["Edit", "Deny"]),
    ("careful", "I promise.", ["Discard"]),
    ("builder", "Release.", ["Not yet"]),
    ("shop", "ship", ["Answer", "Decline"]),
    ("shop", "locate", ["Give result", "Decline"]),
    ("shop", "charge", ["It went through", "It did not: try again", "I cannot tell"]),
]


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method != "GET" and posts.append(request.post_data_json))
    return posts


async def armed(page):
    await expect(page.locator("article button:disabled, dialog button:disabled")).to_have_count(0)


async def test_ctrl_enter_presses_only_the_button_in_focus(page, client):
    for agent, text, _ in CARDS:
        await run(client, text, agent=agent, frontend_tools=[{"name": "locate"}])
    posts, cards = posts_of(page), page.get_by_role("article")
    await visit(page, client)
    await expect(cards).to_have_count(len(CARDS))
    for turn, key in enumerate(["Control+Enter", "Meta+Enter", "Control+Enter"]):
        chosen = [(cards.nth(n), names[turn]) for n, (*_, names) in enumerate(CARDS) if turn < len(names)]
        await armed(page)
        for each, name in chosen:
            await each.press(key)
            await button(each, name).press(key)
        await armed(page)
        for each, name in chosen:
            await button(each, "Back").press(key)
            await expect(button(each, name)).to_be_focused()
    assert posts == []


async def test_ctrl_enter_sends_a_reason_and_on_back_deletes_nothing(page, client):
    waiting, posts = await run(client, "refund", thread="t"), posts_of(page)
    await visit(page, client, "threads/t")
    await button(page, "Delete").click()
    await armed(page)
    await button(page, "Back").press("Control+Enter")
    await button(page, "Deny").press("Control+Enter")
    await page.keyboard.type("Too much.")
    await armed(page)
    await page.keyboard.press("Control+Enter")
    await result(client, waiting["id"])
    assert (posts, ledger()) == ([{"type": "deny", "reason": "Too much."}], [])


async def test_a_key_that_is_held_down_does_not_confirm_the_form_that_it_opened(page, client):
    await run(client, "refund")
    posts = posts_of(page)
    await visit(page, client)
    await button(page, "Edit").focus()
    await page.keyboard.down("Control")
    await page.keyboard.down("Enter")
    await armed(page)
    await page.keyboard.down("Enter")  # A key that is down already repeats.
    await page.keyboard.up("Control")
    await button(page, "Approve with changes").focus()
    await page.keyboard.down("Enter")
    await page.keyboard.up("Enter")
    await button(page, "Back").click()
    await expect(button(page, "Edit")).to_be_focused()
    assert posts == []
