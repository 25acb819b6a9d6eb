"""Cards for votes, untrusted sources and what a guard holds back."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.server.console.pages import button, card, link, refresh, visit
from tests.server.policy import bank
from tests.server.serving import client_of, ledger, run

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.asyncio(loop_scope="session")]


@pytest_asyncio.fixture(loop_scope="session")
async def client(context):
    async with client_of(bank.server()) as client:
        yield client


async def test_a_vote_is_not_called_an_approval(page, client):
    await run(client, "read_mail", bank.ANN, agent="vault", thread="t")
    waiting = await run(client, "wire", bank.ANN, thread="t")
    await run(client, "Why so much?", bank.ANN, thread="t", on_busy="aside")
    await run(client, "Tell.", bank.ANN, agent="held")
    await visit(page, client, token="as-teller")
    await expect(card(page, "Send this answer?")).to_contain_text(bank.SECRET)
    wire = card(page, "Untrusted content from: read_mail")
    await button(wire, "Approve").click()
    await expect(wire).to_contain_text("Votes so far: teller.")
    await expect(wire).to_contain_text("Needs 2 approvals, not from ann.")
    await expect(wire).to_contain_text("token has no vote.")
    await expect(button(wire, "Approve")).to_have_count(0)
    assert "Approved" not in await wire.inner_text() and ledger() == []
    await bank.decide(client, waiting["result"]["pending"][0], bank.BOB)
    await refresh(page)
    await expect(wire).to_contain_text("Approved by boss-bob")

    await wire.get_by_role("link").click()
    await expect(page.get_by_text("Asked on the side, while")).to_be_visible()
    await link(page, "Timeline").click()
    await expect(page.get_by_text("by teller; more are needed")).to_be_visible()
