"""One user's threads, cards and drafts are never shown to the next."""

import asyncio

import pytest
from playwright.async_api import expect

from stepwell.server import Server
from tests.server import shop
from tests.server.console.pages import button, card, refresh, visit
from tests.server.serving import bearer, client_of, run

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]
SECRET = "Ann's secret"
REFUND = f'refund {{"order": "{SECRET}"}}'


async def enter_as_ann(page, client):
    await run(client, REFUND, bearer("as-ann"), thread="t")
    await run(client, "ship", bearer("as-bob"), thread="t")
    await visit(page, client, "threads/t", "as-ann")
    await expect(card(page, SECRET)).to_be_visible()
    await page.get_by_label("Message").fill(f"{SECRET}, in a draft")


async def sign_in(page, token):
    await page.get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")


async def is_clean(page):
    held = await page.evaluate("[...document.querySelectorAll('textarea')].map((x) => x.value).join()")
    return SECRET not in held + await page.content()


async def check_that_bob_has_only_his_own(page):
    await expect(card(page, "Where to?")).to_be_visible()
    assert await is_clean(page)
    await page.evaluate("location.hash = '#/threads/t'")
    await expect(page.get_by_label("Message")).to_have_value("")
    assert await is_clean(page)


async def test_a_sign_out_in_one_tab_empties_the_others_and_back_shows_nothing(page, client, failures):
    failures.append("401")
    await enter_as_ann(page, client)
    assert SECRET not in await page.title()
    async with await page.context.new_page() as other:
        await other.goto(str(client.base_url))
        await button(other, "Settings").click()
        await button(other, "Sign out").click()
        await expect(page.get_by_label("Token")).to_be_visible()
        assert await is_clean(page)
        await sign_in(other, "as-bob")
        await check_that_bob_has_only_his_own(page)
    for _ in range(2):
        await page.go_back()
        await expect(card(page, "Where to?")).to_be_visible()
        assert await is_clean(page)


async def test_anothers_link_drops_the_view_and_an_answer_that_comes_late(page, client, failures):
    held, is_switched = asyncio.Event(), asyncio.Event()

    async def delay(route):
        response = await route.fetch()
        held.set()
        await is_switched.wait()
        await route.fulfill(response=response)

    await enter_as_ann(page, client)
    await page.route("**/v1/pending?thread=*", delay, times=1)
    await refresh(page)
    await held.wait()
    await page.goto(f"{client.base_url}#token=as-bob")
    is_switched.set()
    await check_that_bob_has_only_his_own(page)


@pytest.mark.parametrize("next_token", ["as-ann", "as-bob"])
async def test_after_a_401_the_view_comes_back_only_for_the_same_user(page, client, failures, next_token):
    failures.append("401")
    await enter_as_ann(page, client)
    await button(page, "New thread").click()
    await page.get_by_role("dialog").get_by_label("Message").fill(SECRET)
    await page.route("**/v1/pending*", lambda route: route.fulfill(status=401, json={}), times=1)
    await refresh(page)
    await expect(page.get_by_label("Token")).to_be_visible()
    assert await is_clean(page)
    await sign_in(page, next_token)
    if next_token == "as-bob":
        await check_that_bob_has_only_his_own(page)
    else:
        await expect(page.get_by_role("dialog").get_by_label("Message")).to_have_value(SECRET)
        await button(page, "Back").click()
        await expect(page.get_by_label("Message")).to_have_value(f"{SECRET}, in a draft")


async def test_a_change_of_the_hosts_cookie_is_a_change_of_user(lone_page):
    page = lone_page
    server = Server(shop.agents, store="other.db", authenticate=lambda request: request.cookies.get("user"))
    async with client_of(server) as client:

        async def become(user):
            await page.context.add_cookies([{"name": "user", "value": user, "url": str(client.base_url)}])

        await run(client, REFUND, {"Cookie": "user=ann"}, thread="t")
        await run(client, "ship", {"Cookie": "user=bob"}, thread="t")
        await become("ann")
        await page.goto(str(client.base_url))
        await expect(card(page, SECRET)).to_be_visible()
        await become("bob")
        await check_that_bob_has_only_his_own(page)
        await page.close()
