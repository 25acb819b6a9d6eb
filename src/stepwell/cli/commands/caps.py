"""`caps list`, `set` and `remove`."""

from contextlib import suppress
from typing import Annotated

from typer import Context, Option

from stepwell.cli import owner_choice
from stepwell.cli.display import tables
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store, Yes
from stepwell.cli.owner_choice import Default, OwnerArgument
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.validation import check_id
from stepwell.runtime.queries import Caps
from stepwell.runtime.queries.owners import caps_in_force
from stepwell.runtime.runtime import Runtime

HELP = "List, set and remove the caps on how much work owners have at once."


def list_(
    ctx: Context,
    owner: Annotated[
        str | None, Option("--owner", metavar="NAME", help="Those that hold for this owner.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List the caps that hold by default, and for each owner who has their own.

    It cannot see the defaults that a server adds. The --json document has caps, each with owner, concurrency,
    backlog and threads_per_minute, as does that of `set` or `remove`.
    """
    if owner is not None:
        check_id("--owner", owner)
    return _show(Invocation(ctx, store, as_json), None if owner is None else [owner])


def set_(
    ctx: Context,
    owner: OwnerArgument = None,
    concurrency: Annotated[int | None, Option(min=1, metavar="N", help="Threads at work at once.")] = None,
    backlog: Annotated[int | None, Option(min=1, metavar="N", help="Requests queued or running.")] = None,
    threads_per_minute: Annotated[int | None, Option(min=1, metavar="N", help="New threads.")] = None,
    is_default: Default = False,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Set some of an owner's caps. Those left out stay as they are, until `caps remove`."""
    given = {"concurrency": concurrency, "backlog": backlog, "threads_per_minute": threads_per_minute}
    if not any(given.values()):
        raise UsageError("Give --concurrency, --backlog or --threads-per-minute.")
    cli = Invocation(ctx, store, as_json, create=True)
    if not owner_choice.confirm(cli.terminal, owner, is_default, "set the default caps", yes):
        return 1

    async def work(runtime: Runtime) -> None:
        old = Caps()
        with suppress(NotFound):  # There is no store yet.
            old = next((caps for caps in await runtime.caps() if caps.owner == owner), old)
        await runtime.set_caps(owner, **{name: value or getattr(old, name) for name, value in given.items()})

    cli.mention_a_new_store()
    cli.do(work)
    return _show(cli, [owner])


def remove(
    ctx: Context,
    owner: OwnerArgument = None,
    is_default: Default = False,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Remove an owner's own caps, so that the default holds for them."""
    cli = Invocation(ctx, store, as_json)
    if not owner_choice.confirm(cli.terminal, owner, is_default, "remove the default caps", yes):
        return 1
    if all(caps.owner != owner for caps in cli.do(Runtime.caps)):
        missing = "There are no default caps" if is_default else f"{owner!r} has no caps of their own"
        raise NotFound(f"{missing}. List them with: {cli.hints.command('caps')}")
    cli.do(lambda runtime: runtime.set_caps(owner))
    return _show(cli, [owner])


COMMANDS = (list_, set_, remove)


def _show(cli: Invocation, owners: list[str | None] | None) -> int:
    stored = {caps.owner: caps for caps in cli.do(Runtime.caps)}
    found = [caps_in_force(stored, owner, Caps()) for owner in owners or stored]
    if cli.terminal.wants_json:
        cli.terminal.document(caps=found)
        return 0
    if found:
        heading = ["OWNER", "CONCURRENCY", "BACKLOG", "THREADS PER MINUTE"]
        tables.show(cli.terminal.out, [heading, *map(_cells, found)])
    else:
        cli.terminal.err.line("No caps are set.")
    if not (found and all(caps.backlog and caps.threads_per_minute for caps in found)):
        note = "Where the backlog or new threads have no cap, a server applies its own to its clients."
        cli.terminal.err.line((note, "dim"))
    return 0


def _cells(caps: Caps) -> list[str]:
    numbers = (caps.concurrency, caps.backlog, caps.threads_per_minute)
    return [caps.owner or owner_choice.EVERYONE, *(f"{number:,}" if number else "-" for number in numbers)]
