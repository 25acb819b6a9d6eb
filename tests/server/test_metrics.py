"""`GET /metrics`, and the alert rules that the manual gives for it."""

import re
from pathlib import Path

from prometheus_client import REGISTRY

from stepwell.server import Server
from tests.server import shop
from tests.server.serving import TOKEN, bearer, client_of, run
from tests.support.metrics import Scrape


def authorize(principal, right, thread):
    return right == "metrics" if principal.id == "prometheus" else shop.authorize(principal, right, thread)


async def test_only_the_token_and_those_with_the_right_may_scrape():
    server = Server(
        shop.agents, store=":memory:", token=TOKEN, authenticate=shop.authenticate, authorize=authorize
    )
    async with client_of(server) as client:
        expected = {"wrong": 401, "as-ann": 403, "as-manager": 403, "as-prometheus": 200, TOKEN: 200}
        assert {
            x: (await client.get("/metrics", headers=bearer(x))).status_code for x in expected
        } == expected


async def test_the_page_tells_of_its_own_store_and_has_all_that_the_manuals_rules_use(client):
    async with client_of(Server(shop.agents, store=":memory:", token=TOKEN)) as other:
        await run(client, "refund", bearer("as-ann"), thread="private")
        await run(client, "Hello.")
        assert Scrape((await other.get("/metrics")).text).by("stepwell_runs_total") == {}
    response = await client.get("/metrics")
    page = Scrape(response.text)
    assert response.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert page.by("stepwell_runs_total", "gen_ai_agent_name", "stepwell_run_reason") == {"shop answer": 1}
    assert page.by("stepwell_pending_items", "stepwell_pending_kind")["approval"] == 1
    assert not re.search("ann|private|_created", response.text)
    assert not [family for family in REGISTRY.collect() if family.name.startswith(("stepwell", "gen_ai"))]

    manual = (Path(__file__).parents[2] / "docs/recipes/alerts.md").read_text("utf-8")
    used = set(re.findall(r"(?<=\()stepwell_\w+(?=[\[{]|\) >)", manual))
    assert len(used) == 3 and used <= {sample.name for sample in page.samples}
