"""What every store must do."""

import asyncio

import pytest
from msgspec.structs import replace

from stepwell import Approve, Deny, Pending
from stepwell.errors import UsageError
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.records import PendingClosed
from stepwell.stores.protocol import (
    Append,
    Batch,
    Condition,
    Conflict,
    Entry,
    Fenced,
    NewThread,
    RunFilter,
    RunInfo,
    Snapshot,
    ThreadFilter,
)
from tests.support.runs import until

ODD = "x'\"; DROP TABLE journal; -- %_ 界😀"


@pytest.fixture
async def holder(store):
    holder = await store.join()
    yield holder
    await store.leave(holder)


async def create(store, *threads, **fields):
    await store.commit(Batch(new_threads=[NewThread(name, f"nonce-{name}", **fields) for name in threads]))


async def hold(store, thread, holder):
    """Claims the thread, and gives a function that appends to it under that claim."""
    claim = await store.claim(thread, holder)

    def append(*, closed=(), sent=(), **fields):
        batch = Batch(append=Append(thread, holder, claim.epoch, **fields), closed=[*closed], sent=[*sent])
        return store.commit(batch)

    return append


def next_due(store, holder, agents=(), limit=9):
    """What time alone makes due, a store may take a while to notice."""
    return until(lambda: store.due(holder, agents, limit, ()))


def entries(*seqs, epoch=1):
    return [Entry(seq, epoch, 1, 2**32 - seq, b"\x00\xff%d" % seq) for seq in seqs]


def item(name, thread="t", **fields):
    common = {"kind": "approval", "reason": ODD, "agent": "a", "run_id": "r", "call_id": "c", "tool": "pay"}
    return Pending(id=name, thread=thread, root=thread, **common, **fields)


def decided(decision):
    return PendingClosed(decision.id, "decided", decision)


async def test_entries_come_back_byte_for_byte_in_order_and_in_pages(store, holder):
    await create(store, ODD, "other")
    append = await hold(store, ODD, holder)
    await append(entries=entries(1, 2))
    await append(entries=entries(3))
    assert await store.read(ODD, 0, 10) == entries(1, 2, 3)
    assert await store.read(ODD, 1, 1) == entries(2)
    assert await store.read("other", 0, 10) == await store.read("unknown", 0, 10) == []
    assert (await store.view(ODD)).head == 3


async def test_a_live_holder_is_never_displaced_and_a_dead_one_is_at_once(store, holder):
    await create(store, "t")
    first = await store.join()
    stale = await hold(store, "t", first)
    store.clock.time += 10**6
    assert await store.claim("t", holder) is None
    assert (await store.view("t")).hold == "held"

    await store.leave(first)
    assert (await store.view("t")).hold == "orphaned"
    assert await next_due(store, holder) == ["t"]
    claim = await store.claim("t", holder)
    assert (claim.nonce, claim.epoch, claim.crashed) == ("nonce-t", 2, True)
    with pytest.raises(Fenced):
        await stale(entries=entries(1), sent=[("t", b"mail")])
    assert await store.read("t", 0, 10) == await store.mail("t") == []


async def test_a_holder_fences_its_own_earlier_claim(store, holder):
    await create(store, "t")
    stale = await hold(store, "t", holder)
    assert not (await store.claim("t", holder)).crashed
    with pytest.raises(Fenced):
        await stale(entries=entries(1))


async def test_nothing_is_written_past_a_gap_or_twice(store, holder):
    await create(store, "t")
    append = await hold(store, "t", holder)
    await append(entries=entries(1))
    for seq in (1, 3):
        with pytest.raises(Conflict):
            await append(entries=entries(seq))
    assert await store.read("t", 0, 9) == entries(1)


async def test_of_racing_claims_one_wins(store):
    await create(store, "t")
    holders = [await store.join() for _ in range(5)]
    claims = await asyncio.gather(*(store.claim("t", holder) for holder in holders))
    assert sum(claim is not None for claim in claims) == 1
    assert await store.claim("unknown", holders[0]) is None
    for holder in holders:
        await store.leave(holder)


async def test_a_fenced_batch_fails_alone(store, holder):
    names = [f"t{n}" for n in range(20)]
    await create(store, *names)
    appends = [await hold(store, name, holder) for name in names]
    await store.claim("t7", holder)
    results = await asyncio.gather(
        *(append(entries=entries(1)) for append in appends), return_exceptions=True
    )
    assert [isinstance(result, Fenced) for result in results] == [name == "t7" for name in names]
    assert [len(await store.read(name, 0, 9)) for name in names] == [int(name != "t7") for name in names]


async def test_a_batch_that_spans_threads_is_written_whole_or_not_at_all(store, holder):
    await create(store, "parent")
    claim = await store.claim("parent", holder)
    batch = Batch(
        new_threads=[NewThread("child", "nonce-child")],
        new_runs=[RunInfo(id="r", thread="child", parent_thread_id="parent")],
        append=Append("parent", holder, claim.epoch, entries(1), opened=[item("p", "parent")]),
        sent=[("child", b"go")],
    )
    with pytest.raises(Conflict):
        await store.commit(replace(batch, closed=[PendingClosed("unknown", "withdrawn")]))
    assert await store.view("child") is await store.pending_row("p") is None
    assert await store.read("parent", 0, 9) == await store.runs(RunFilter(), None, 9) == []

    await store.commit(batch)
    assert [mail.body for mail in await store.mail("child")] == [b"go"]
    assert (await store.view("child", "r")).run == batch.new_runs[0]
    assert (await store.view("parent")).pending == (item("p", "parent"),)


async def test_mail_for_a_deleted_thread_never_reaches_a_new_one_with_its_id(store, holder):
    await create(store, "t", "sender")
    await store.delete("t")
    await store.commit(Batch(new_threads=[NewThread("t", "newer")]))
    late = Batch(sent=[("t", b"late")], nonces={"t": "nonce-t"})
    with pytest.raises(Conflict):
        await store.commit(late)
    epoch = (await store.claim("sender", holder)).epoch
    await store.commit(replace(late, append=Append("sender", holder, epoch, entries(1))))
    await store.commit(Batch(sent=[("t", b"meant")], nonces={"t": "newer"}))
    assert [mail.body for mail in await store.mail("t")] == [b"meant"]


async def test_a_request_or_a_read_that_names_a_nonce_finds_no_other_thread(store, holder):
    await create(store, "t")
    request = Batch(new_runs=[RunInfo(id="r", thread="t")], sent=[("t", b"go")], nonces={"t": "other"})
    for batch in (request, replace(request, new_threads=[NewThread("t", "other")])):
        with pytest.raises(Conflict):
            await store.commit(batch)
    await store.commit(replace(request, nonces={"t": "nonce-t"}))
    await store.commit(Batch(append=Append("t", holder, (await store.claim("t", holder)).epoch, entries(1))))
    assert [len(await store.read("t", 0, 9, nonce)) for nonce in ("", "nonce-t", "other")] == [1, 1, 0]


async def test_release_checks_the_mailbox_in_the_same_transaction(store, holder):
    await create(store, "t")
    await store.commit(Batch(sent=[("t", b"first")]))
    append = await hold(store, "t", holder)
    (first,) = await store.mail("t")
    await store.commit(Batch(sent=[("t", b"second")]))
    assert await store.held(holder) == await store.held(holder, "t") == {"t": (1, True)}
    assert await store.held(holder, "other") == await store.held("0", "t") == {}

    assert not await append(taken=[first.id], details=StatusDetails("waiting"), release="unless_mail")
    view, (second,) = await store.view("t"), await store.mail("t")
    assert (view.hold, view.info.status, second.body) == ("held", "running", b"second")
    assert await append(taken=[second.id], details=StatusDetails("waiting"), release="unless_mail")
    view = await store.view("t")
    assert (view.hold, view.info.status, await store.held(holder)) == ("free", "waiting", {})


async def test_a_holder_that_stops_leaves_the_mail_for_the_next(store, holder):
    await create(store, "t")
    append = await hold(store, "t", holder)
    assert await append(sent=[("t", b"one"), ("gone", b"dropped"), ("t", b"two")], release="always")
    assert await store.due(holder, [], 9, ()) == ["t"]
    assert [mail.body for mail in (await store.claim("t", holder)).mail] == [b"one", b"two"]
    with pytest.raises(Conflict):
        await store.commit(Batch(sent=[("gone", b"refused")]))


async def test_a_timer_is_due_at_its_time_to_a_worker_with_its_agent(store, holder):
    for name, wake_at in (("late", 5020), ("soon", 5010), ("never", None), ("other", 5000)):
        await create(store, name)
        append = await hold(store, name, holder)
        agent = "b" if name == "other" else "a"
        await append(details=StatusDetails("waiting", agent=agent, wake_at=wake_at), release="always")
    assert await store.due(holder, ["a"], 9, ()) == []
    store.clock.time = 5020
    assert await next_due(store, holder, ["a"], limit=1) == ["soon"]
    await store.claim("soon", holder)
    assert await store.due(holder, ["c"], 9, ()) == []
    assert await store.due(holder, ["a", "c"], 9, ()) == ["late"]


async def test_a_thread_that_is_skipped_or_not_claimed_is_given_again_and_a_claimed_one_is_not(store, holder):
    await create(store, "t")
    await store.commit(Batch(sent=[("t", b"one"), ("t", b"two")]))
    assert await store.due(holder, [], 9, {"t"}) == []
    assert await next_due(store, holder) == await next_due(store, holder) == ["t"]
    await store.claim("t", holder)
    await store.commit(Batch(sent=[("t", b"three")]))
    assert await store.due(holder, [], 9, ()) == []


async def test_mail_does_not_wait_behind_a_timer_or_an_agent_that_no_worker_has(store, holder):
    for name, wake_at in (("timed", 1002), ("unserved", 0)):
        await create(store, name)
        append = await hold(store, name, holder)
        await append(details=StatusDetails("waiting", agent="gone", wake_at=wake_at), release="always")
        await store.commit(Batch(sent=[(name, b"cancel")]))
    assert await store.due(holder, [], 9, ()) == ["timed", "unserved"]


async def test_a_retired_store_is_read_but_runs_nothing_and_takes_nothing(store, holder):
    append = await fill(store, holder)
    with pytest.raises(Conflict):
        await store.retire()
    await append(release="always")
    dump = await store.dump("t")
    await store.retire()
    await store.retire()
    copy = replace(dump, info=replace(dump.info, id="u"), nonce="new", runs=[], pending=[])
    for change in (store.claim("t", holder), store.commit(Batch(sent=[("t", b"x")])), store.load(copy)):
        with pytest.raises(UsageError, match="moved to another"):
            await change
    assert await store.dump("t") == dump


async def test_several_dumps_load_together_or_not_at_all(store, holder):
    await (await fill(store, holder))(release="always")
    taken = await store.dump("t")
    new = replace(taken, info=replace(taken.info, id="u"), nonce="new", runs=[], pending=[])
    with pytest.raises(Conflict):
        await store.load(new, taken)
    assert await store.view("u") is None


async def test_an_item_is_closed_once_and_the_loser_sends_no_mail(store, holder):
    await create(store, "t")
    await (await hold(store, "t", holder))(opened=[item("p")])
    rivals = [decided(Approve("p")), decided(Deny("p")), PendingClosed("p", "withdrawn")]
    results = await asyncio.gather(
        *(store.commit(Batch(closed=[closed], sent=[("t", b"%d" % n)])) for n, closed in enumerate(rivals)),
        return_exceptions=True,
    )
    (winner,) = [n for n, result in enumerate(results) if not isinstance(result, Conflict)]
    assert (await store.pending_row("p")).closed == rivals[winner]
    assert [mail.body for mail in await store.mail("t")] == [b"%d" % winner]
    assert await store.pending(None, None, None, 9) == []


async def test_an_expired_item_is_neither_listed_nor_decided_even_before_a_worker_comes(store, holder):
    await create(store, "t")
    append = await hold(store, "t", holder)
    await append(opened=[item("p", expires_at=1001.0)])
    assert len(await store.pending("t", None, None, 9)) == 1
    store.clock.time = 1001
    assert await store.pending("t", None, None, 9) == []
    with pytest.raises(Conflict):
        await store.commit(Batch(closed=[decided(Approve("p"))]))
    await append(closed=[PendingClosed("p", "expired")])
    assert (await store.pending_row("p")).closed.how == "expired"


async def test_listings_filter_by_owner_and_page(store, holder):
    for name, owner in (("a", "ann"), ("b", ODD), ("c", "ann"), ("d", None)):
        await create(store, name, owner=owner, agent="support")
        await (await hold(store, name, holder))(opened=[item(f"p{name}", name)])

    async def threads(after=None, limit=9, **where):
        return "".join(info.id for info in await store.threads(ThreadFilter(**where), after, limit))

    c, pa = await store.key("threads", "c"), await store.key("pending", "pa")
    assert (await threads(), await threads(limit=2), await threads(c)) == ("dcba", "dc", "ba")
    assert (await threads(owner="ann"), await threads(owner=ODD), await threads(agent="x")) == ("ca", "b", "")
    assert (await threads(status="idle", agent="support"), await threads(status="waiting")) == ("dcba", "")
    assert [found.id for found in await store.pending(None, "ann", None, 9)] == ["pa", "pc"]
    assert [found.id for found in await store.pending(None, None, pa, 2)] == ["pb", "pc"]
    assert [found.id for found in await store.pending("b", "ann", None, 9)] == []


async def test_a_thread_is_created_once_and_keeps_its_owner_and_nonce(store, holder):
    await create(store, "t", owner="ann")
    await store.commit(Batch(new_threads=[NewThread("t", "another nonce", "ann")]))
    with pytest.raises(Conflict):
        await create(store, "t", owner="bob")
    assert (await store.claim("t", holder)).nonce == "nonce-t"


async def test_a_run_id_is_taken_once_and_a_run_waits_when_its_thread_does(store, holder):
    await create(store, "t", "u")
    await store.commit(Batch(new_runs=[RunInfo(id="r", thread="t", session_id=ODD)]))
    with pytest.raises(Conflict):
        await store.commit(Batch(new_runs=[RunInfo(id="r", thread="u")]))
    assert (await store.view("t")).queued == 1

    await (await hold(store, "t", holder))(
        runs=[RunInfo(id="r", thread="t"), RunInfo(id="r2", thread="t")],
        run_changes=[("r", {"status": "running", "agent": "a"})],
        details=StatusDetails("waiting", "r"),
    )
    expected = RunInfo(id="r", thread="t", status="waiting", agent="a", session_id=ODD)
    assert (await store.view("t")).run == expected
    assert await store.runs(RunFilter(session_id=ODD, status="waiting"), None, 9) == [expected]
    assert await store.runs(RunFilter(thread="t"), await store.key("runs", "r2"), 9) == [expected]
    assert (await store.view("u", "r")).run is None


async def test_seek_passes_over_what_a_later_epoch_wrote_in_the_place_of_lost_records(store, holder):
    await create(store, "t")
    await (await hold(store, "t", holder))(entries=entries(1, 2) + entries(3, 4, epoch=2))
    places = [(1, 1), (1, 4), (2, 3), (2, 9), (0, 4)]
    assert [await store.seek("t", *place) for place in places] == [1, 2, 3, 4, 0]


async def fill(store, holder):
    await create(store, "t", owner="ann")
    append = await hold(store, "t", holder)
    await append(
        entries=entries(1, 2),
        opened=[item("p1"), item("p2")],
        runs=[RunInfo(id="r", thread="t", status="running")],
        closed=[decided(Approve("p1"))],
        details=StatusDetails("waiting", "r", "a", wake_at=2000.0),
        snapshot=Snapshot("0.0", b"old"),
    )
    await append(snapshot=Snapshot("0.1", b"\x00new"), sent=[("t", b"mail")])
    return append


async def test_a_dump_loads_whole_after_its_thread_was_deleted_whole(store, holder):
    append = await fill(store, holder)
    assert await store.snapshot("t") == Snapshot("0.1", b"\x00new")
    with pytest.raises(Conflict):
        await store.delete("t")
    await append(release="always")
    dump = await store.dump("t")
    with pytest.raises(Conflict):
        await store.load(replace(dump, info=replace(dump.info, id="a copy")))

    assert (await store.delete("t"), await store.delete("t")) == (["t"], [])
    assert await store.view("t") is await store.pending_row("p1") is await store.dump("t") is None
    assert await store.runs(RunFilter(), None, 9) == await store.due(holder, ["a"], 9, ()) == []

    await store.load(dump)
    assert await store.dump("t") == dump
    assert await store.snapshot("t") is None
    assert (await store.claim("t", holder)).epoch == 2


async def test_only_a_thread_that_is_old_and_has_nothing_to_do_is_pruned(store, holder):
    stands = {
        "done": StatusDetails("completed"),
        "waits": StatusDetails("waiting"),
        "owes": StatusDetails("failed", wake_at=9),
    }
    for name, details in stands.items():
        await create(store, name)
        await (await hold(store, name, holder))(details=details, release="always")
    for name, idle_before in (("done", 1000), ("waits", 2000), ("owes", 2000)):
        with pytest.raises(Conflict):
            await store.delete(name, Condition(idle_before=idle_before))
    assert await store.delete("done", Condition(idle_before=2000))
    assert await store.delete("waits", Condition(idle_before=2000, may_wait=True))


async def test_a_thread_whose_id_has_gone_to_another_owner_is_not_erased(store):
    await create(store, "t", owner="bob")
    assert await store.delete("t", Condition(owner="ann")) == []
    assert await store.delete("t", Condition(owner="bob")) == ["t"]


async def test_a_moment_sees_nothing_later_and_holds_up_no_write(store):
    await create(store, "old")
    async with store.moment() as moment:
        await create(store, "new")
        await store.delete("old")
        assert [info.id for info in await moment.threads(ThreadFilter(), None, 9)] == ["old"]
        assert (await moment.dump("old")).nonce == "nonce-old"
        assert [info.id for info in await store.threads(ThreadFilter(), None, 9)] == ["new"]
