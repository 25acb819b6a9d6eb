"""A way for background work in this process to speak to a run."""

from stepwell.errors import NotFound, ThreadBusy, UsageError
from stepwell.kernel.format.validation import check_value
from stepwell.kernel.inputs import Notice
from stepwell.kernel.loop import admission
from stepwell.runtime import background
from stepwell.runtime.drive import mailbox
from stepwell.runtime.drive.host import Host
from stepwell.runtime.performers import redacting
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Conflict


class InboxReceiver:
    """Pass this as `RunRequest.run_inbox`, which ties it to that request's thread."""

    def __init__(self) -> None:
        self.target: tuple[Host, str, str] | None = None

    async def attach(self, host: Host, thread: str) -> None:
        nonce = (await lookup.thread(host.store, thread)).nonce
        self.target = host, thread, nonce


class InboxSender:
    """Sends notices to a run's thread. It comes from `open_inbox`."""

    def __init__(self, receiver: InboxReceiver) -> None:
        self._receiver = receiver

    async def send(self, text: str) -> None:
        """Send a message to the run. It is stored durably by the time that this returns.

        The model reads it at its next step. If the run has ended, a new one starts.
        """
        check_value("text", text, str)
        if self._receiver.target is None:
            raise UsageError(
                "This inbox belongs to no run yet. Send the request that holds its receiver first."
            )
        host, thread, nonce = self._receiver.target
        await host.store.open()
        try:
            view = await lookup.thread(host.store, thread)
            if view.nonce != nonce:
                raise Conflict("another thread has its id now")
            if not admission.has_room_for_notice(view.mail + view.details.unread + view.queued):
                raise ThreadBusy(
                    f"Thread {thread!r} has {admission.MAX_INBOX_MESSAGES:,} messages that its model has not "
                    "read. Send this again when it has fewer."
                )
            notice = await redacting.before_posting(host.agents, view, Notice(text, "background work"))
            await mailbox.post(host.store, thread, notice, nonce)
        except Conflict:
            raise NotFound(f"Thread {thread!r} was deleted.") from None
        finally:
            # Wake the thread even after a cancel, because the commit may have happened anyway.
            if not host.closed:
                host.loop.call_soon_threadsafe(host.wake, thread)
            await host.store.close()

    def send_sync(self, text: str) -> None:
        """Like `send`, but it blocks, and may be called from any thread."""
        background.run(self.send(text))


def open_inbox() -> tuple[InboxSender, InboxReceiver]:
    """Make a sender and a receiver, so that background work can send notices to a run.

    Keep the sender, and pass the receiver as `run_inbox`. The sender works from when the request is sent
    until the thread is deleted, even after the runtime has closed.
    """
    receiver = InboxReceiver()
    return InboxSender(receiver), receiver
