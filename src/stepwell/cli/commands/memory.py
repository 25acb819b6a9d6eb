"""`memory remember`, `get`, `recall`, `list`, `forget` and `clear`."""

from datetime import timedelta
from typing import Annotated, Literal

from typer import Argument, Context, Option

from stepwell.cli import options
from stepwell.cli.commands.reading import PAGE_ROWS
from stepwell.cli.display import escaping, prompts
from stepwell.cli.display.terminal import Stream
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store, Yes
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.memory import Memory
from stepwell.memory.host import MAX_FOUND, MAX_LISTED
from stepwell.runtime.runtime import Runtime

HELP = "Read and write long-term memory."
Scope = Annotated[str, Argument(metavar="SCOPE", help="Whose memories, such as a user's id.")]
Name = Annotated[str, Argument(metavar="NAME", help="The record's name.")]


def remember(
    ctx: Context,
    scope: Scope,
    name: Name,
    content: Annotated[str, Argument(metavar="CONTENT", help="The text to keep.")],
    kind: Annotated[str, Option("--kind", metavar="KIND", help="Such as preference or fact.")] = "note",
    origin: Annotated[
        Literal["host", "user"], Option("--origin", help="A model may change only the user's.")
    ] = "host",
    pinned: Annotated[bool, Option("--pinned", help="Show it in every run.")] = False,
    expires: Annotated[
        str | None, Option("--expires", metavar="AGE", help="Forget it after, say, 12h or 30d.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Write a record, in place of any with this name.

    The --json document has memory.
    """
    try:
        life = None if expires is None else timedelta(seconds=options.age_seconds(expires))
    except OverflowError:
        raise UsageError(f"--expires {expires} is too far off. Give less, or leave it out.") from None
    cli = Invocation(ctx, store, as_json, create=True)
    memory = cli.do(
        lambda runtime: runtime.memory(scope).remember(
            name, content, kind=kind, origin=origin, pinned=pinned, expires=life
        )
    )
    if as_json:
        cli.terminal.document(memory=memory)
    else:
        cli.terminal.err.line(f"Remembered {escaping.exact(name)}.")
    return 0


def get(ctx: Context, scope: Scope, name: Name, store: Store = None, as_json: AsJson = False) -> int:
    """Print one record.

    The --json document has memory.
    """
    cli = Invocation(ctx, store, as_json)
    if (memory := cli.do(lambda runtime: runtime.memory(scope).get(name))) is None:
        raise _missing(cli, scope, name)
    if as_json:
        cli.terminal.document(memory=memory)
    else:
        _show(cli.terminal.out, memory)
    return 0


def recall(
    ctx: Context,
    scope: Scope,
    query: Annotated[str, Argument(metavar="QUERY", help="Any text.")],
    limit: Annotated[int, Option("--limit", min=1, max=MAX_FOUND, metavar="N", help="How many at most.")] = 5,
    semantic: Annotated[bool, Option("--semantic", help="By meaning too (the embeddings extra).")] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Search a scope, best first.

    The --json document has memories.
    """
    cli = Invocation(ctx, store, as_json)
    found = cli.do(lambda runtime: runtime.memory(scope).recall(query, limit, semantic=semantic))
    if as_json:
        cli.terminal.document(memories=found)
        return 0
    _show_all(cli, found)
    if len(found) == limit:
        cli.terminal.err.line(f"These are the best {limit}, and more may match. See --limit.")
    return 0


def list_(
    ctx: Context,
    scope: Scope,
    pinned: Annotated[bool, Option("--pinned", help="Only pinned records.")] = False,
    limit: Annotated[
        int, Option("--limit", min=1, max=MAX_LISTED, metavar="N", help="How many.")
    ] = PAGE_ROWS,
    after: Annotated[
        str | None, Option("--after", metavar="NAME", help="The last name of the page before.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List a scope's records, by name.

    The --json document has memories, and next, which is the --after of the next page or null.
    """
    cli, only = Invocation(ctx, store, as_json), pinned or None

    async def page(runtime: Runtime) -> tuple[list[Memory], str | None]:
        memory = runtime.memory(scope)
        rows = await memory.list(pinned=only, after=after, limit=limit)
        is_cut = len(rows) == limit and await memory.list(pinned=only, after=rows[-1].name, limit=1)
        return rows, rows[-1].name if is_cut else None

    rows, last = cli.do(page)
    if as_json:
        cli.terminal.document(memories=rows, next=last)
        return 0
    _show_all(cli, rows)
    if last:
        verb = "memory list --pinned" if pinned else "memory list"
        command = cli.hints.command(verb, scope, limit=None if limit == PAGE_ROWS else limit, after=last)
        cli.terminal.suggest(f"The list is cut at {limit}. For the next page:", command)
    return 0


def forget(ctx: Context, scope: Scope, name: Name, store: Store = None, as_json: AsJson = False) -> int:
    """Remove one record.

    The --json document has forgotten, which is the name.
    """
    cli = Invocation(ctx, store, as_json)
    if not cli.do(lambda runtime: runtime.memory(scope).forget(name)):
        raise _missing(cli, scope, name)
    if as_json:
        cli.terminal.document(forgotten=name)
    else:
        cli.terminal.err.line(f"Forgot {escaping.exact(name)}.")
    return 0


def clear(ctx: Context, scope: Scope, yes: Yes = False, store: Store = None, as_json: AsJson = False) -> int:
    """Remove all of a scope's records.

    The --json document has cleared, which is the scope.
    """
    cli = Invocation(ctx, store, as_json)
    if not prompts.confirm_deletion(cli.terminal, f"every memory of the scope {scope!r}", yes):
        return 1
    cli.do(lambda runtime: runtime.memory(scope).clear())
    if as_json:
        cli.terminal.document(cleared=scope)
    else:
        cli.terminal.err.line(f"Cleared {escaping.exact(scope)}.")
    return 0


COMMANDS = (remember, get, recall, list_, forget, clear)


def _missing(cli: Invocation, scope: str, name: str) -> NotFound:
    listing = cli.hints.command("memory list", scope)
    return NotFound(f"The scope {scope!r} has no memory named {name!r}. See what it has with: {listing}")


def _show_all(cli: Invocation, memories: list[Memory]) -> None:
    for memory in memories:
        _show(cli.terminal.out, memory)
    if not memories:
        cli.terminal.err.line("No memory was found.")


def _show(stream: Stream, memory: Memory) -> None:
    facts = [escaping.exact(memory.kind), f"from the {memory.origin}", escaping.local_time(memory.at)]
    facts += ["pinned"] if memory.pinned else []
    facts += [] if memory.expires_at is None else [f"until {escaping.local_time(memory.expires_at)}"]
    stream.line((escaping.exact(memory.name), "bold"), "  ", (", ".join(facts), "dim"))
    stream.paragraph(memory.content, indent=2)
