"""One Chromium for all tests, and for each a page that fails it on any error or breach of the policy."""

import re
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from stepwell.server import Server, app
from tests.server import shop
from tests.server.console import desk, joining
from tests.server.serving import TOKEN, client_of

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
PATIENCE_MS = 20_000
REPORT_VIOLATIONS = (
    "addEventListener('securitypolicyviolation', (x) => console.error('CSP', x.violatedDirective))"
)
HURRY = """{
  const wait = setTimeout;
  window.setTimeout = (work, ms) => wait(work, ms >= 400 && ms <= 3000 ? ms / 6 : ms);
}"""
"""Inbox and threads are polled sooner, and buttons are armed sooner. All else takes its usual time."""


@pytest.fixture(scope="package", autouse=True)
def _joined_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app, "_CONSOLE", joining.join(app._CONSOLE, tmp_path_factory.mktemp("console")))
        yield


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def context():
    """Tests can share it, since a page's storage goes by the port of its server."""
    # The shell is the same engine without the browser's own windows, which are slow to draw with no GPU.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("The console's tests need `chromium-headless-shell` or `chromium` on the PATH.")
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[*FLAGS, "--disable-gpu"])
        context = await browser.new_context(reduced_motion="reduce", viewport={"width": 900, "height": 600})
        context.set_default_timeout(PATIENCE_MS)
        await context.add_init_script(f"{REPORT_VIOLATIONS};{HURRY}")
        yield context
        await browser.close()


@pytest.fixture
def failures():
    """Patterns of the failed requests that a test expects. Chromium logs each as an error."""
    return []


@pytest_asyncio.fixture(loop_scope="session")
async def client(context):
    options = {"token": TOKEN, "authenticate": shop.authenticate, "authorize": shop.authorize}
    async with client_of(Server(desk.agents, store="store.db", **options)) as client:
        yield client


@pytest_asyncio.fixture(loop_scope="session")
async def page(client, lone_page):
    """It closes before the server does."""
    yield lone_page
    await lone_page.close()


@pytest_asyncio.fixture(loop_scope="session")
async def lone_page(context, failures):
    """For a test with a server of its own. The usual one would compete with that for a store's threads."""
    page, errors = await context.new_page(), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack or error.message))
    page.on("request", lambda x: re.match(r"(blob:)?http://127\.0\.0\.1:", x.url) or errors.append(x.url))
    yield page
    await page.close()
    await context.clear_cookies()
    expected = [f"Failed to load resource: .*{pattern}" for pattern in failures]
    assert [error for error in errors if not any(re.match(each, error) for each in expected)] == []
