"""Tells a thread that was deleted while it was being read from one that is damaged."""

from stepwell.errors import NotFound
from stepwell.stores.protocol.store import Store


async def require_undeleted(store: Store, thread: str, nonce: str = "") -> None:
    """Call it when part of a thread is missing. With a `nonce`, a new one with its id does not count."""
    view = await store.view(thread)
    if view is None or nonce not in ("", view.nonce):
        raise NotFound(f"Thread {thread!r} was deleted while it was being read.")
