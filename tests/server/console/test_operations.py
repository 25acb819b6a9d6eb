"""Schedules, spend, workers and a thread's files, in a real browser."""

import socket

import pytest
import pytest_asyncio
from playwright.async_api import expect

from stepwell import Agent
from stepwell.server import Server
from tests.server import shop
from tests.server.console.pages import button, card, link, visit
from tests.server.serving import TOKEN, bearer, client_of, run
from tests.support.spending import Priced
from tests.support.workspaces import coder, script, write

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]
DRAWING = "<svg xmlns='http://www.w3.org/2000/svg'><script>localStorage.setItem('ran', 'yes')</script></svg>"
PIXEL = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


@pytest.fixture
def server():
    agents = [Agent(Priced(), name="desk"), coder()]
    return Server(agents, store="store.db", token=TOKEN, authenticate=shop.authenticate)


@pytest_asyncio.fixture(loop_scope="session")
async def client(context, server):
    async with client_of(server) as client:
        yield client


async def test_an_operator_steers_schedules_and_budgets_and_sees_the_workers(page, client):
    for user in ("ann", "ann", "<b>bob"):
        await run(client, "hi", bearer(f"as-{user}"))
    await client.put("/v1/schedules/a%2Fb", json={"every": 7200, "input": "Check."})
    await visit(page, client, "operations")
    schedule = card(page, "a/b")
    await expect(schedule).to_contain_text("Every 2 hoursNext runIn 2 h")
    await button(schedule, "Pause").press("Enter")
    await expect(button(schedule, "Resume")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(schedule).to_contain_text("Active")
    await button(schedule, "Run now").click()
    await button(page, "Start the run").click()
    await expect(page.get_by_text("Done.", exact=True)).to_be_visible()
    await expect(link(page, "Files")).to_have_count(0)
    await link(page, "Operations").click()
    await expect(link(schedule, "Completed")).to_be_visible()
    await button(schedule, "Delete").click()
    await button(page, "Delete for good").click()
    await expect(page.get_by_text("No schedules")).to_be_visible()

    await link(page, "Spend").click()
    owners = page.get_by_role("table", name="Spend by owner").get_by_role("row")
    await expect(owners).to_contain_text(["ann$2.002,000", "<b>bob$1.001,000"])
    await expect(page.get_by_role("table", name="Spend by model")).to_contain_text("priced$4.00")
    await expect(page.get_by_role("img", name="Cost by day")).to_be_visible()
    await page.get_by_text("Show as a table").click()
    await expect(page.get_by_role("table", name="Spend by day").get_by_role("row")).to_have_count(31)
    await client.put("/v1/defaults/budget", json={"cost": 9, "per": None})
    await button(page, "Set a budget").click()
    await page.get_by_label("Owner (leave").fill("ann")
    await page.get_by_label("US dollars").fill("1.5")
    await page.get_by_label("Period (UTC)").select_option("For all time")
    await button(page, "Save").click()
    budgets = page.get_by_role("table", name="Budgets").get_by_role("row")
    await expect(budgets).to_contain_text(["by defaultChange$1.00 of $9.00", "$2.00 of $1.50 Used up"])

    await link(page, "Workers").click()
    worker = page.get_by_role("row").filter(has_text=socket.gethostname())
    await expect(worker.first).to_contain_text("This serverAlive0")


async def test_an_owner_is_offered_only_what_is_theirs(page, client, server):
    done = await run(client, script(write("a", "1")), bearer("as-ann"), agent="coder")
    await server.runtime.schedule("hers", every=3600, agent="desk", input="Check.", owner="ann")
    await visit(page, client, "operations", "as-ann")
    await expect(card(page, "hers").get_by_role("button")).to_have_text(["Pause", "Delete"])
    await expect(page.locator(".tabs a")).to_have_text(["Schedules", "Spend"])
    await link(page, "Spend").click()
    await expect(page.get_by_role("heading", level=2)).to_have_text(["By day", "By agent", "Budgets"])
    await expect(button(page, "Set a budget")).to_have_count(0)
    await page.evaluate("id => { location.hash = `#/threads/${id}` }", done["thread"])
    await expect(link(page, "Timeline")).to_be_visible()
    await expect(link(page, "Files")).to_have_count(0)


async def test_files_are_browsed_previewed_as_text_uploaded_compared_and_rewound(page, client):
    steps = write("art/a.svg", DRAWING), write("art/a.png", DRAWING), write("n", "1\n"), write("n", "2\n")
    await run(client, script(*steps), agent="coder", thread="t")
    await visit(page, client, "threads/t")
    await link(page, "Files").click()
    await page.get_by_role("link", name="art", exact=True).click()
    await button(page, "Upload").click()
    dialog = page.get_by_role("dialog")
    await dialog.get_by_label("Files").set_input_files({"name": "p.gif", "mimeType": "", "buffer": PIXEL})
    await button(dialog, "Upload").click()
    await button(page, "p.gif").click()
    await expect(dialog.locator("img")).to_have_js_property("naturalWidth", 1)
    for name, text in {"a.svg": DRAWING, "a.png": "This is not the picture"}.items():
        await page.keyboard.press("Escape")
        await button(page, name).click()
        await expect(dialog).to_contain_text(text)
    await page.keyboard.press("Escape")
    async with page.expect_download() as started:
        await button(page, "Download p.gif").click()
    assert (await (await started.value).path()).read_bytes() == PIXEL
    assert await page.evaluate("localStorage.getItem('ran')") is None

    await link(page, "Steps").click()
    rows = page.locator("details")
    await expect(rows.locator("strong")).to_have_text(["An upload", *["write_file"] * 4])
    await rows.nth(1).click()
    await expect(rows.nth(1).locator("del, ins")).to_have_text(["-1", "+2"])
    await rows.nth(2).click()
    await button(rows.nth(2), "Rewind to here").click()
    await button(page, "Rewind in a new thread").click()
    await expect(link(page, "Timeline")).to_be_visible()
    await link(page, "Files").click()
    await button(page, "n").click()
    await expect(dialog.locator("pre")).to_have_text("1")
