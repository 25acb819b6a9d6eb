"""Files, sources and rewinds in the console."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from stepwell import File
from stepwell.server import Server
from tests.server import library
from tests.server.console.pages import button, link, visit
from tests.server.protocols import test_ai_sdk as ai_sdk
from tests.server.serving import TOKEN, client_of

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]


@pytest_asyncio.fixture(loop_scope="session")
async def client(context):
    async with client_of(Server(library.agent(), store="store.db", token=TOKEN)) as client:
        yield client


async def test_files_sources_and_what_was_taken_back_are_shown(page, client):
    files = [File(library.LARGE_PICTURE), File(b"<p>Notes.", name="notes.html")]
    parts = [
        {"type": "file", "mediaType": x.media_type, "filename": x.name, "url": x.data_url} for x in files
    ]
    await ai_sdk.post(client, ai_sdk.user("Look.", "u1", *parts))
    await ai_sdk.post(client, ai_sdk.user("A slip.", "u2"))
    await ai_sdk.post(client, ai_sdk.user("search", "u2"), messageId="u2")
    await visit(page, client, "threads/c")

    await expect(link(page, "Hours")).to_have_attribute("href", library.PAGE)
    await expect(page.get_by_text("A script")).to_be_visible()
    await expect(link(page, "A script")).to_have_count(0)
    await expect(page.get_by_text("The provider ran web_search")).to_be_visible()
    await expect(page.locator(".message.dropped")).to_contain_text(["A slip.", "2: Look."])
    await expect(page.get_by_text("Taken back")).to_have_count(2)

    async with page.expect_download() as started:
        await button(page, "notes.html").click()
    saved = await started.value
    assert (saved.suggested_filename, (await saved.path()).read_bytes()) == ("notes.html", files[1].data)
    await button(page, "image").scroll_into_view_if_needed()
    await expect(page.get_by_alt_text("An image")).to_have_js_property("naturalWidth", 300)
