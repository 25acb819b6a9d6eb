"""What every store says of the work that waits in it."""

import socket
from typing import get_args

import pytest
from msgspec.structs import replace

from stepwell.kernel.format.pending import PendingKind
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.records import PendingClosed
from stepwell.stores.protocol import Batch, RunInfo
from tests.stores.test_conformance import create, hold, item
from tests.support.runs import until


@pytest.fixture
async def holder(store):
    yield (holder := await store.join())
    await store.leave(holder)


async def test_an_empty_store_has_nothing_waiting(store):
    assert await store.backlog() == ((0, 0), 0, dict.fromkeys(get_args(PendingKind), (0, 0)))


async def test_mail_waits_until_a_holder_comes_and_later_mail_does_not_make_it_young(store, holder):
    await create(store, "t", "idle")
    await store.commit(Batch(new_runs=[RunInfo(id="r", thread="t", created_at=1000.0)], sent=[("t", b"a")]))
    store.clock.time += 50
    await store.commit(Batch(sent=[("t", b"b")]))
    store.clock.time += 10
    assert (await store.backlog())[:2] == ((1, 60), 0)
    await store.claim("t", holder)
    assert (await store.backlog())[:2] == ((0, 0), 1)


async def test_a_timer_waits_only_from_when_it_is_due_and_a_thread_counts_once(store, holder):
    for thread, wake_at in {"now": 0.0, "near": 1001.0, "far": 1100.0, "never": None}.items():
        await create(store, thread)
        append = await hold(store, thread, holder)
        await append(details=StatusDetails("waiting", agent="a", wake_at=wake_at), release="always")
    assert (await store.backlog()).queue == (1, 0)
    store.clock.time += 200
    await store.commit(Batch(sent=[("near", b"a")]))
    assert (await store.backlog()).queue == (3, 200)


async def test_the_threads_of_a_holder_that_has_gone_wait(store):
    await create(store, "t")
    await store.claim("t", gone := await store.join())
    await store.leave(gone)

    async def is_queued():
        return (await store.backlog())[:2] == ((1, 0), 0)

    await until(is_queued)


async def test_holders_are_listed_while_they_live_or_have_threads(store, holder):
    await create(store, "ours", "theirs")
    await store.claim("ours", holder)
    await store.claim("theirs", gone := await store.join())
    await store.leave(gone)
    listed = {(x.id, x.is_alive, x.threads) for x in await store.holders()}
    assert listed == {(holder, True, 1), (gone, False, 1)}
    await store.claim("theirs", holder)
    assert await store.holders() == [(holder, socket.gethostname(), True, 2)]


async def test_open_items_are_counted_by_kind_whatever_they_hold(store, holder):
    await create(store, "t")
    append = await hold(store, "t", holder)
    kinds = [replace(item("i" * n, opened_at=990.0), kind=x) for n, x in enumerate(get_args(PendingKind), 1)]
    others = [item("closed"), item("expired", expires_at=999.0)]
    misleading = item("last", opened_at=995.0, arguments={"kind": "uncertain", "text": "\0"})
    await append(opened=[*others, *kinds, misleading])
    await append(closed=[PendingClosed("closed", "withdrawn")])
    assert (await store.backlog()).pending == {
        "approval": (2, 10),
        "question": (1, 10),
        "frontend_tool": (1, 10),
        "uncertain": (1, 10),
    }
