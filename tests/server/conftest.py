from contextlib import ExitStack, chdir

import pytest

from stepwell.server import Server
from tests.server import node, shop
from tests.server.serving import TOKEN, Process, client_of


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    """It takes the token, and also the users of `shop.authenticate`."""
    return Server(
        shop.agents, store="store.db", token=TOKEN, authenticate=shop.authenticate, authorize=shop.authorize
    )


@pytest.fixture
async def client(server):
    async with client_of(server) as client:
        yield client


@pytest.fixture
def process():
    with Process() as process:
        yield process


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    if node.needs_node.args[0]:
        pytest.skip(node.needs_node.kwargs["reason"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("node"))
        with node.client("ag_ui.mjs") as ask:
            ask(connect={"url": ""})  # It has loaded, and no longer needs this folder.
            patch.undo()
            yield ask


@pytest.fixture(scope="module", params=[pytest.param(x, marks=node.needs_node) for x in ("ai6", "ai7")])
def sdk(request, tmp_path_factory):
    with ExitStack() as stack:
        with chdir(tmp_path_factory.mktemp("node")):
            ask = stack.enter_context(node.client("ai_sdk.mjs", request.param))
        ask.version = request.param
        yield ask
