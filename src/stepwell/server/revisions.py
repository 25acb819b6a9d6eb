"""Editing a message, and asking for another answer to it, for the protocols whose clients resend a history.

Each protocol decides whether its client asks for that. What may then be dropped is decided here.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel.format.messages import Message, Text, with_attachments
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.validation import check_request
from stepwell.kernel.format.values import digest, storable
from stepwell.runtime.queries import ThreadInfo
from stepwell.runtime.queries.exchanges import Exchange
from stepwell.server import submission
from stepwell.server.caller import Caller
from stepwell.server.problems import Problem
from stepwell.server.redaction import Redaction, in_digits, in_letters


class Sent(msgspec.Struct):
    """What a request keeps of how it came, since the journal may hold a preview or an input instead."""

    fingerprints: dict[str, str]
    """They are by message id, and empty for a request that an earlier release stored."""
    attempt: str = ""
    """A digest of the client's own id for the request, if its protocol has one."""


async def noted(request: RunRequest, redaction: Redaction, attempt: str = "") -> RunRequest:
    fingerprints = {x.id or "": in_letters(await redaction.fingerprint(x)) for x in request.turns}
    sent = Sent(fingerprints, in_letters(attempt))
    return replace(request, _as_sent=msgspec.json.encode(storable(sent)).decode())


def sent_in(exchange: Exchange) -> Sent:
    with suppress(msgspec.DecodeError):
        sent = msgspec.json.decode(exchange.request._as_sent, type=Sent)
        return Sent({id: in_digits(x) for id, x in sent.fingerprints.items()}, in_digits(sent.attempt))
    return Sent({message.id or "": "" for message in exchange.request.turns})


def taken_back() -> Problem:
    return Problem(409, "That message has since been edited or dropped. Reload the chat, or send a new one.")


@dataclass(frozen=True)
class Story:
    """What has become of one of a client's messages."""

    thread: ThreadInfo
    message_id: str
    exchanges: list[Exchange]
    versions: list[Exchange]
    """The exchanges that carried the message, oldest first."""

    @classmethod
    async def read(cls, caller: Caller, thread: ThreadInfo, adapter: str, message_id: str) -> "Story | None":
        """None if no request of this protocol has carried the message. It reads the whole journal."""
        exchanges = await caller.queries.exchanges(thread.id)
        ours = [x for x in exchanges if x.request.adapter == adapter]
        versions = [x for x in ours if message_id in sent_in(x).fingerprints]
        return cls(thread, message_id, exchanges, versions) if versions else None

    @property
    def current(self) -> Exchange:
        return self.versions[-1]

    @property
    def fingerprints(self) -> list[str]:
        return [sent_in(version).fingerprints[self.message_id] for version in self.versions]

    @property
    def later(self) -> list[Exchange]:
        """What came after it, and has not been dropped."""
        return [x for x in self.exchanges[self.exchanges.index(self.current) + 1 :] if not x.is_dropped]

    def messages(self, history: Mapping[str, Message]) -> list[Message]:
        """The message, after any that came in one request with it, since those are dropped with it."""
        ids = list(sent_in(self.current).fingerprints)
        ids = ids[: ids.index(self.message_id) + 1]
        if not all(each in history for each in ids):
            raise Problem(409, "That message was sent together with earlier ones. Send those again too.")
        return [history[each] for each in ids]

    async def send_anew(self, caller: Caller, request: RunRequest) -> str:
        """Drop the message and all after it, and send this request in its place.

        Each step may be repeated, by a twin of the request or after a crash, and then changes nothing.
        """
        submission.check(caller, request)
        without_files = [with_attachments(message, lambda _: Text("A file.")) for message in request.turns]
        check_request(replace(request, messages=without_files))
        await caller.require("run", replace(self.thread, agent=request.agent_id))
        await caller.require("rewind", self.thread)
        if not self.current.is_dropped:
            await self._drop(caller)
        elif self.later:
            raise taken_back()
        return await submission.submit(caller, request, digest(["anew", self.current.run_ids[0]]))

    async def _drop(self, caller: Caller) -> None:
        doomed = [self.current, *self.later]
        if any(x.request.adapter != self.current.request.adapter for x in doomed) or self._is_entangled(
            doomed
        ):
            raise Problem(
                409, "That would drop a part of the thread that this chat does not show. Send a new message."
            )
        run_ids = [x.run_ids[-1] for x in doomed if not x.has_ended]
        if run_ids:
            await caller.require("cancel", self.thread)
        for run_id in reversed(run_ids):  # The newest goes first, or it would start when its elder stopped.
            await caller.runtime.cancel(run_id=run_id, reason="It was taken back.", by=caller.principal.id)
        names = [x.run_ids[0] for x in doomed]
        try:
            await self._rewind(caller, names)
        except (ThreadBusy, UsageError):
            now = await caller.queries.exchanges(self.thread.id)
            if not any(x.is_dropped and names[0] in x.run_ids for x in now):  # Else its twin was first.
                raise Problem(409, "The thread has other work, so nothing was dropped. Try again.") from None

    def _is_entangled(self, doomed: list[Exchange]) -> bool:
        """Whether something that came before the message ran after it, or has yet to run."""
        start = min((x.started_seq for x in doomed if x.started_seq), default=0)
        earlier = [x for x in self.exchanges[: self.exchanges.index(self.current)] if not x.is_dropped]
        return bool(start) and any(x.started_seq > start or not x.has_ended for x in earlier)

    async def _rewind(self, caller: Caller, names: list[str]) -> None:
        """The thread is read again, since a run may have started while others were being cancelled."""
        now = await caller.queries.exchanges(self.thread.id)
        doomed = [x for x in now if x.run_ids and x.run_ids[0] in names]
        if not (started := [x for x in doomed if x.started_seq]):
            return  # They were only queued, so the conversation has none of them.
        if len(now) > len(self.exchanges):
            raise ThreadBusy("Another request came meanwhile.")
        await caller.runtime.rewind(self.thread.id, min(started, key=lambda x: x.started_seq).run_ids[0])
