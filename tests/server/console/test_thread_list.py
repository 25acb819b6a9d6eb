"""Finding threads in the console, and going on with those that failed."""

import re
from datetime import date, timedelta

import pytest
from playwright.async_api import expect

from stepwell import Agent, Workflow, tool
from stepwell.server import Server
from stepwell.testing import ScriptedModel
from tests.server import shop
from tests.server.console.desk import HOSTILE
from tests.server.console.pages import button, link, refresh, visit
from tests.server.serving import TOKEN, bearer, client_of, release, result, run

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]


def agents(faults):
    def check():
        if faults:
            raise RuntimeError(faults[0])
        return "All is well."

    flow = Workflow("flow")
    flow.tool(tool(check, effect="read"))
    return [
        *shop.agents,
        flow,
        Agent(ScriptedModel(["Hello."]), name="frail", instructions=lambda ctx: check()),
    ]


async def test_threads_are_searched_and_filtered_and_failed_ones_go_on(lone_page):
    page = lone_page
    faults = [HOSTILE]
    server = Server(agents(faults), store="list.db", token=TOKEN, authenticate=shop.authenticate)
    async with client_of(server) as client:
        await run(client, "the lost parcel", thread="old")
        await run(client, "an invoice", bearer("as-ann"))
        await run(client, "go", agent="flow")
        await run(client, "greet me", agent="frail")
        await run(client, "is my invoice paid?", thread="old")
        body = {"input": ["slowly does it"], "agent": "batch"}
        busy = (await client.post("/v1/runs", json=body)).json()
        await visit(page, client, "threads")
        rows = page.locator(".row")
        await expect(rows).to_contain_text(
            ["slowly", "lost parcel", "Agent error", "Node failed", "an invoice"]
        )
        await expect(rows.nth(2)).to_contain_text("<img src=x")
        await page.get_by_label("Status").select_option("running")
        await expect(rows).to_have_text([re.compile("slowly")])
        release()
        await result(client, busy["id"], "waiting")

        await page.get_by_label("Status").select_option("")
        await expect(rows).to_have_count(5)
        faults.clear()
        for verb, title in (("Continue", "greet me"), ("Retry", "go")):
            await button(page, f"{verb}: {title}").click()
            await button(page.get_by_role("dialog"), verb).click()
            await expect(page.get_by_role("dialog")).to_have_count(0)
        await refresh(page)
        await expect(rows.locator(".badge", has_text="Completed")).to_have_count(4)
        await expect(page.locator(".reason, .remedy button")).to_have_count(0)

        await page.keyboard.press("/")
        await page.keyboard.type("Invoices\n")
        await expect(rows).to_have_count(2)
        await expect(page.locator(".excerpt")).to_have_text(["is my invoice paid?"])
        await expect(page.get_by_role("searchbox")).to_be_focused()
        await page.get_by_label("Owner").fill("ann")
        await page.get_by_label("Last active to").fill(str(date.today()))
        await button(page, "Search").click()
        await expect(rows).to_have_count(1)
        await page.get_by_label("Last active from").fill(str(date.today() + timedelta(days=2)))
        await button(page, "Search").click()
        await expect(link(page, "Show all threads")).to_be_visible()
        await page.set_viewport_size({"width": 375, "height": 700})
        assert await page.evaluate("document.querySelector('.thread-finder').scrollWidth") <= 375
        await page.goto("about:blank")  # It must stop polling before this server stops.
