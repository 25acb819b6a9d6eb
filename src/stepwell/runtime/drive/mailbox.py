"""How everyone but its holder reaches a thread."""

from stepwell.errors import UnreadableRecord
from stepwell.kernel.format.codec import OneOf, encode
from stepwell.kernel.format.values import storable
from stepwell.kernel.inputs import Decided, MailItem
from stepwell.stores.protocol import Batch, Mail, Store

MAX_MAIL = 10_000
"""The most unread items that one thread may have. Decisions, cancels and results are let in beyond it."""
_ITEMS = OneOf(MailItem)


def letter(thread: str, item: MailItem) -> tuple[str, bytes]:
    return thread, encode(storable(item))


async def post(store: Store, thread: str, item: MailItem, nonce: str) -> None:
    """Durable on return. It opens the store itself, since the sender may outlive its runtime.

    A new thread that has taken the id counts as gone.
    """
    await store.open()
    try:
        await store.commit(Batch(sent=[letter(thread, item)], nonces={thread: nonce}))
    finally:
        await store.close()


def read(thread: str, mail: list[Mail]) -> list[MailItem]:
    """Decisions come first. Their rows are closed already, so nothing may withdraw their items."""
    try:
        items: list[MailItem] = [_ITEMS.decode(item.body) for item in mail]
    except UnreadableRecord as error:
        raise UnreadableRecord(
            f"An item in the mailbox of thread {thread!r} is damaged or from a newer release: {error}. "
            "The thread was left untouched. Upgrade Stepwell."
        ) from None
    return sorted(items, key=lambda item: not isinstance(item, Decided))
