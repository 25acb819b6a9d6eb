"""A name that leads to no store. Only what starts work makes one."""

import asyncio
import subprocess

import pytest

from stepwell import Approve, Runtime
from stepwell.errors import NotFound, StoreError
from stepwell.stores.postgres.address import parse
from tests.cli.helpers import COMMAND, stepwell
from tests.support.postgres import sql
from tests.support.runs import Shop, collect


@pytest.fixture(params=["sqlite", "postgres"])
def typo(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "dtaa" / "shop.db")
    return request.getfixturevalue("postgres").new_store()


def is_made(place, folder):
    if "://" in place:
        return bool(sql(place, "SELECT 1 FROM pg_namespace WHERE nspname = %s", parse(place).schema))
    return any(folder.iterdir())


async def test_resuming_makes_no_store(typo, tmp_path):
    agent = Shop().agent
    for options in ({"thread": "t"}, {"decisions": [Approve("item")]}, {"continue_run_id": "run"}):
        with pytest.raises(NotFound, match="There is no store at"):
            await agent.run(store=typo, **options)
        with pytest.raises(NotFound, match="There is no store at"):
            await collect(agent.stream(store=typo, **options))
        async with Runtime(agent, store=typo) as runtime:
            with pytest.raises(NotFound):
                await runtime.run(**options)
    assert not is_made(typo, tmp_path)


async def test_a_store_that_is_not_there_is_not_called_sound_or_empty(typo, tmp_path):
    async with Runtime(store=typo) as runtime:
        for verb in (
            runtime.verify,
            runtime.pending,
            runtime.threads,
            runtime.runs,
            runtime.memory("ann").clear,
            lambda: runtime.prune(0),
            lambda: collect(runtime.export()),
            lambda: collect(runtime.export(move=True)),
        ):
            with pytest.raises(NotFound, match="There is no store at"):
                await verb()
        for verb in (runtime.result, runtime.cancel, runtime.snapshot, runtime.fork, runtime.delete):
            with pytest.raises(NotFound):
                await verb("t")
    assert not is_made(typo, tmp_path)


async def test_a_service_may_list_before_its_first_run(typo, tmp_path):
    async with Runtime(Shop().agent, store=typo) as runtime:
        assert await runtime.pending() == await runtime.threads() == await runtime.memory("ann").list() == []
        assert not is_made(typo, tmp_path)
        assert (await runtime.run("refund")).pending == tuple(await runtime.pending())


@pytest.mark.parametrize(
    "start",
    [
        lambda runtime: runtime.submit("hello", agent="shop"),
        lambda runtime: runtime.add_messages("t", ["Hello."]),
        lambda runtime: runtime.memory("ann").remember("drink", "Tea."),
        lambda runtime: runtime.work(until_idle=True),
    ],
    ids=["submit", "add_messages", "remember", "work"],
)
async def test_starting_work_makes_the_store(typo, start):
    async with Runtime(store=typo) as runtime:
        await start(runtime)
        assert await runtime.verify() == []


async def test_a_runtime_finds_the_store_that_another_process_makes_later(typo):
    async with Runtime(store=typo) as runtime:
        assert await runtime.memory("ann").list() == []
        await asyncio.to_thread(subprocess.run, [*COMMAND, "migrate", "--store", typo], check=True)
        assert await runtime.threads() == []


def test_commands_that_only_read_or_decide_make_no_store(typo, tmp_path):
    for command in ("export", "verify", "pending", "threads", "approve item", "cancel t", "memory list ann"):
        outcome = stepwell(*command.split(), "--store", typo)
        assert (outcome.status, "There is no store at" in outcome.err) == (2, True), outcome.err
    assert not is_made(typo, tmp_path)


async def test_a_database_that_is_not_there_is_named(postgres):
    with pytest.raises(StoreError, match=r'"postgrse" does not exist. Check the names'):
        await Shop().agent.run("hello", store=postgres.address.removesuffix("es") + "se")
