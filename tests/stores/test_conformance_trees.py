"""What every store must do for threads that have children."""

import pytest
from msgspec.structs import replace

from stepwell.kernel.format.status import StatusDetails
from stepwell.stores.protocol import Batch, Conflict, NewThread, ThreadFilter
from tests.stores.test_conformance import entries, hold, item


@pytest.fixture
async def tree(store):
    """A root that waits for a child, which waits for a leaf with an item. Another child has ended."""
    holder, parents = await store.join(), {"root": None, "child": "root", "leaf": "child", "done": "root"}
    for name, parent in parents.items():
        root = parent and "root"
        await store.commit(Batch(new_threads=[NewThread(name, f"nonce-{name}", None, name, parent, root)]))
        stands = StatusDetails("waiting", agent=name, top_agent=root, has_children=name in ("root", "child"))
        append = await hold(store, name, holder)
        await append(
            entries=entries(1, 2),
            details=StatusDetails("completed") if name == "done" else stands,
            opened=[replace(item("p", "leaf"), root="root")] if name == "leaf" else [],
            release="always",
        )
    yield holder
    await store.leave(holder)


async def test_a_view_has_the_unfinished_threads_of_its_tree(store, tree):
    await store.commit(Batch(sent=[("leaf", b"mail")]))
    await store.claim("child", tree)
    branches = {x.id: (x.hold, x.head, x.mail, x.details.status) for x in (await store.view("root")).branches}
    assert branches == {"child": ("held", 2, 0, "waiting"), "leaf": ("free", 2, 1, "waiting")}
    assert {branch.id for branch in (await store.view("leaf")).branches} == {"root", "child"}
    assert (await store.view("done")).branches == ()


async def test_an_item_is_listed_for_its_root_and_its_own_thread(store, tree):
    counts = {name: len((await store.view(name)).pending) for name in ("root", "child", "leaf")}
    assert counts == {"root": 1, "child": 0, "leaf": 1}


async def test_threads_are_filtered_by_parent(store, tree):
    async def ids(**where):
        return [info.id for info in await store.threads(ThreadFilter(**where), None, 10)]

    assert (await ids(parent="root"), await ids(is_root=True)) == (["done", "child"], ["root"])


async def test_a_child_is_due_for_whoever_has_the_top_agent(store, tree):
    append = await hold(store, "leaf", tree)
    await append(
        details=StatusDetails("running", agent="leaf", wake_at=0.0, top_agent="root"), release="always"
    )
    assert [await store.due(tree, [agent], 10, ()) for agent in ("leaf", "root")] == [[], ["leaf"]]


async def test_a_tree_is_deleted_whole_or_not_at_all(store, tree):
    with pytest.raises(Conflict):
        await store.delete("done")
    append = await hold(store, "leaf", tree)
    with pytest.raises(Conflict):
        await store.delete("root")
    assert len(await store.threads(ThreadFilter(), None, 10)) == 4
    await append(release="always")
    assert await store.delete("root")
    assert await store.threads(ThreadFilter(), None, 10) == await store.pending(None, None, None, 10) == []


async def test_a_loaded_child_keeps_its_place(store, tree):
    dump = await store.dump("done")
    await store.delete("root")
    await store.load(dump)
    assert (await store.view("done")).info == dump.info
    assert (dump.info.parent, dump.info.root) == ("root", "root")
