"""Choosing a message to go back to, for `rewind` and for `/rewind`."""

from stepwell.cli.display import escaping, wording
from stepwell.cli.display.terminal import Stream
from stepwell.cli.invocation import Invocation
from stepwell.errors import UsageError
from stepwell.runtime.queries.rewind_points import RewindPoint

MAX_LISTED = 50


def points(cli: Invocation, thread: str, count: int = MAX_LISTED) -> list[RewindPoint]:
    return cli.do(lambda runtime: runtime.queries.rewind_points(thread, count))


def point(cli: Invocation, thread: str, back: int) -> RewindPoint:
    """The point just before the message that is `back` from the end."""
    if len(found := points(cli, thread, back)) < back:
        has = escaping.count(len(found), "message")
        remedy = f" Give a number from 1 to {len(found)}." if found else ""
        raise UsageError(f"Thread {thread!r} has {has} to go back to.{remedy}")
    return found[-1]


def show(stream: Stream, found: list[RewindPoint]) -> None:
    """They are in the order of the conversation, each with the number that goes back to before it."""
    for back, each in reversed(list(enumerate(found, 1))):
        sent_at = escaping.local_time(each.sent_at, "%Y-%m-%d %H:%M")
        stream.line((f"{back:>3}  ", "bold"), (f"{sent_at}  ", "dim"), wording.brief(each.text))


def before(chosen: RewindPoint) -> str:
    return f'before "{wording.brief(chosen.text)}"'
