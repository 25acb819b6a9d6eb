"""One Chromium for all tests, and for each a page that fails it on any error or breach of the policy."""

import re
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from stepwell.server import Server
from tests.server import shop
from tests.server.console import desk
from tests.server.serving import TOKEN, client_of

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
PATIENCE_MS = 20_000
REPORT_VIOLATIONS = (
    "addEventListener('securitypolicyviolation', (x) => console.error('CSP', x.violatedDirective))"
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def context():
    """Tests can share it, since each has a port, and so a storage, of its own."""
    # The shell is the same engine without the browser's own windows, which are slow to draw with no GPU.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("The console's tests need `chromium-headless-shell` or `chromium` on the PATH.")
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[*FLAGS, "--disable-gpu"])
        context = await browser.new_context(reduced_motion="reduce", viewport={"width": 900, "height": 600})
        context.set_default_timeout(PATIENCE_MS)
        await context.add_init_script(REPORT_VIOLATIONS)
        yield context
        await browser.close()


@pytest.fixture
def failures():
    """Patterns of the failed requests that a test expects. Chromium logs each as an error."""
    return []


@pytest_asyncio.fixture(loop_scope="module")
async def client(context):
    options = {"token": TOKEN, "authenticate": shop.authenticate, "authorize": shop.authorize}
    async with client_of(Server(desk.agents, store="store.db", **options)) as client:
        yield client


@pytest_asyncio.fixture(loop_scope="module")
async def page(context, client, failures):
    """It closes before the server does."""
    page, errors = await context.new_page(), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack or error.message))
    page.on("request", lambda x: re.match(r"(blob:)?http://127\.0\.0\.1:", x.url) or errors.append(x.url))
    yield page
    await page.close()
    await context.clear_cookies()
    expected = [f"Failed to load resource: .*{pattern}" for pattern in failures]
    assert [error for error in errors if not any(re.match(each, error) for each in expected)] == []
