"""A workspace in a real browser: its downloads, and its records in the timeline."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from stepwell.server import Server
from tests.server.console.pages import visit
from tests.server.serving import TOKEN, client_of, run
from tests.support.workspaces import coder, script, worker, write

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]
SCRIPT = "<script>localStorage.setItem('ran', 'yes')</script>"
PAGES = {
    "page.html": f"<!doctype html><p>A page.</p>{SCRIPT}",
    "chart.svg": f'<svg xmlns="http://www.w3.org/2000/svg">{SCRIPT}</svg>',
    "page.png": f"<!doctype html><p>A page with a picture's name.</p>{SCRIPT}",
}


@pytest_asyncio.fixture(loop_scope="session")
async def client(context):
    """Every request is signed in, as with a cookie, so that the browser can open a file's address."""
    options = {"authenticate": lambda request: "ann", "authorize": lambda principal, right, thread: True}
    async with client_of(
        Server(coder(subagents=[worker()]), store="store.db", token=TOKEN, **options)
    ) as client:
        yield client


async def test_a_page_or_a_drawing_is_saved_and_never_shown(page, client):
    await run(client, script(*(write(name, text) for name, text in PAGES.items())), thread="t")
    await visit(page, client)
    before = page.url
    for name, text in PAGES.items():
        async with page.expect_download() as started:
            await page.evaluate("url => { location.href = url }", f"/v1/threads/t/workspace/file?path={name}")
        saved = await started.value
        assert (saved.suggested_filename, (await saved.path()).read_text()) == (name, text)
    assert (page.url, await page.evaluate("localStorage.getItem('ran')")) == (before, None)


async def test_the_timeline_shows_what_changed_files_and_calls_none_of_it_a_read(page, client):
    await client.put("/v1/threads/t/workspace/file", params={"path": "<b>in", "agent": "coder"})
    await run(client, script(write("a", "1"), ["worker", {"task": script(write("b", "2"))}]), thread="t")
    await visit(page, client, "threads/t/timeline")
    lines = [
        ", by the user's upload",
        "The user put '<b>in' in the workspace.",
        "Filesversion ",
        "write_file (may change files)",
        "Files changedversion ",
        "completed, with changes to files",
    ]
    await expect(page.locator("details.step")).to_contain_text(lines)
