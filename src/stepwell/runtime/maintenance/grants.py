"""Lists standing approvals, and revokes them."""

from stepwell.errors import NotFound
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.validation import check_id
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Batch, GrantFilter, Store


async def listed(store: Store, thread: str | None, owner: str | None) -> list[Grant]:
    if owner is not None:
        check_id("`owner`", owner)
    if thread is None:
        return await store.grants(GrantFilter(owner=owner))
    info = (await lookup.thread(store, thread)).info
    found = await store.grants(GrantFilter(root=info.root or thread))
    found += await store.grants(GrantFilter(owner=info.owner, has_root=False)) if info.owner else []
    return sorted(found, key=lambda grant: grant.at) if owner in (None, info.owner) else []


async def find(store: Store, grant_id: str) -> Grant:
    check_id("A grant's id", grant_id)
    if not (found := await store.grants(GrantFilter(id=grant_id))):
        raise NotFound(f"There is no grant {grant_id!r} in this store. List them with `stepwell grants`.")
    return found[0]


async def revoke(store: Store, grant_id: str) -> None:
    await store.commit(Batch(revoked=[(await find(store, grant_id)).id]))
