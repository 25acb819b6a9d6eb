"""Finding one's way in the console."""

from tests.server.serving import TOKEN


async def visit(page, client, route="inbox", token=TOKEN):
    await page.goto(f"{client.base_url}#token={token}")
    await page.evaluate("route => { location.hash = route }", f"#/{route}")


async def refresh(page):
    """Without waiting for the next poll."""
    await page.evaluate("dispatchEvent(new Event('online'))")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name)


def card(page, text):
    return page.get_by_role("article").filter(has_text=text)
