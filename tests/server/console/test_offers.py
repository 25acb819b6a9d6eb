"""A thread offers what can work on it, and no more."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from stepwell import Agent, Limits
from stepwell.server import Server
from stepwell.workspace import Workspace
from tests.server import shop
from tests.server.console.pages import button, link, visit
from tests.server.serving import TOKEN, bearer, client_of, run
from tests.support.spending import Priced
from tests.support.workspaces import script, worker, write

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]


@pytest.fixture
def server():
    brief = Agent(shop.Parrot(), name="brief", tools=[shop.whoami], limits=Limits(steps=1))
    writer = worker("writer", capabilities=[Workspace()], handoffs=[shop.billing])
    agents = [shop.shop, brief, writer, Agent(Priced(), name="priced")]
    return Server(
        agents, store="store.db", token=TOKEN, authenticate=shop.authenticate, client_may_set=["limits"]
    )


@pytest_asyncio.fixture(loop_scope="session")
async def client(context, server):
    async with client_of(server) as client:
        yield client


async def test_continue_steer_and_files_are_offered_where_they_work(page, client, server):
    async def show(thread):
        await page.evaluate("id => { location.hash = `#/threads/${id}` }", thread)
        await expect(page.locator(".meta .mono")).to_have_text(thread)

    async def go_on():
        await button(page.get_by_role("dialog"), "Continue").click()
        await expect(page.locator(".headline")).to_contain_text("Completed")
        await expect(button(page, "Continue")).to_have_count(0)

    await run(client, "whoami", agent="brief", thread="limited")
    await visit(page, client, "threads/limited")
    await button(page, "Continue").click()
    await expect(page.locator("dialog p.error").first).to_have_text("The run reached its limit of 1 steps.")
    await page.get_by_label("New limit of steps").fill("5")
    await go_on()

    await client.put("/v1/budgets/ann", json={"cost": 1, "per": None})
    _, stopped = [await run(client, "hi", bearer("as-ann"), agent="priced") for _ in range(2)]
    await show(stopped["thread"])
    await button(page, "Continue").click()
    await expect(page.get_by_role("dialog")).to_contain_text("budget has room")
    await client.delete("/v1/budgets/ann")
    await go_on()

    await server.runtime.run("refund", agent="shop", thread="hosts")
    await show("hosts")
    await expect(page.locator(".composer.busy option:enabled")).to_contain_text(["Queue", "Interrupt"])
    await expect(page.locator("option[value=steer]")).to_be_disabled()

    await run(client, script(write("a", "1"), ["transfer_to_billing", {}]), agent="writer", thread="handed")
    await run(client, "transfer_to_billing", thread="plain")
    await show("plain")
    await expect(link(page, "Files")).to_have_count(0)
    await show("handed")
    await expect(page.locator(".meta")).to_contain_text("billing")
    await link(page, "Files").click()
    await expect(button(page, "Download a")).to_be_visible()
