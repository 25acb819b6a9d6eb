"""`fork`, `export`, `import`, `migrate`, `verify`, `delete`, `prune` and `erase`."""

from collections.abc import AsyncIterator
from typing import Annotated

from typer import Argument, Context, Option

from stepwell.cli import files, options
from stepwell.cli.display import escaping, prompts
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store, ThreadArgument, ThreadsArgument, Yes
from stepwell.errors import StepwellError, UnreadableRecord, UsageError
from stepwell.runtime.location import FORMAT_VERSION
from stepwell.runtime.runtime import Runtime


def fork(
    ctx: Context,
    thread: ThreadArgument,
    at: Annotated[
        str | None, Option("--at", metavar="CURSOR", help="From `stepwell show`. Default: the end.")
    ] = None,
    new_thread: Annotated[str | None, Option("--new-thread", metavar="ID", help="The copy's id.")] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Copy a conversation to a new thread, and print its id.

    Choose a point with no open calls. The --json document has thread and source.
    """
    cli = Invocation(ctx, store, as_json)
    made = cli.do(lambda runtime: runtime.fork(thread, at=at, new_thread=new_thread))
    if as_json:
        cli.terminal.document(thread=made, source=thread)
    else:
        cli.terminal.out.line(escaping.exact(made))
        cli.terminal.suggest("Go on from there with:", cli.hints.command("run", "APP", "PROMPT", thread=made))
    return 0


def export(
    ctx: Context,
    threads: ThreadsArgument = None,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="- is standard output.")] = "-",
    move: Annotated[
        bool, Option("--move", help="Retire the whole store first, so that it never runs anything again.")
    ] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Write threads, or the whole store, as JSON Lines.

    The whole store includes its memories. An --output file can be read only by you, is written whole or not
    at all, and never replaces a database. If a thread is damaged, no file is written; standard output gets
    the sound trees, and the command exits 1.

    With --output, the --json document has output, lines and moved.
    """
    if as_json and output == "-":
        raise UsageError("An export is many lines, not one JSON document. Drop --json, or add --output FILE.")
    cli, target = Invocation(ctx, store, as_json), files.path_of(output)
    terminal, lines = cli.terminal, 0
    repeat = "The store is retired, but its export is not whole. Run the same command again."

    async def counted(runtime: Runtime) -> AsyncIterator[str]:
        nonlocal lines
        async for line in runtime.export(*threads or (), move=move):
            lines += 1
            if move:
                cli.loop.farewell = f"{repeat}\n"
            yield line

    async def to_stdout(runtime: Runtime) -> None:
        async for line in counted(runtime):
            terminal.out.write(escaping.ascii_json(line))
            if terminal.out.is_gone and move:
                raise StepwellError("What was reading the export has stopped.")
            if terminal.out.is_gone:
                return

    async def to_file(runtime: Runtime) -> None:
        # The file is opened before the first line is read, so that a bad path retires nothing.
        with files.replacing(target) as file:
            async for line in counted(runtime):
                file.write(line)

    if output != "-":
        files.check_target(target, cli.location.path)
    try:
        cli.do(to_stdout if output == "-" else to_file)
    except StepwellError as error:
        if move and lines:
            raise type(error)(f"{error}\n{repeat}") from None
        if isinstance(error, UnreadableRecord) and output != "-" and not move:
            raise UnreadableRecord(
                f"{error}\n{output} was not written. To save what is sound, export to standard output."
            ) from None
        raise
    if as_json:
        terminal.document(output=output, lines=lines, moved=move)
        return 0
    if output != "-":
        terminal.err.line(f"Wrote {escaping.count(lines, 'line')} to {escaping.exact(output)}.")
    if move:
        terminal.err.line(
            f"{escaping.exact(cli.location.name)} is retired. Import the export into one other store."
        )
    return 0


def import_(
    ctx: Context,
    file: Annotated[str, Argument(metavar="FILE", help="An export. - reads standard input.")],
    moved: Annotated[
        bool | None,
        Option(
            "--moved/--backup",
            help="Whether the original has done nothing since the export, so that runs need not ask before "
            "they act. Default: only if it was exported with --move, in the last hour.",
            show_default=False,
        ),
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Bring in an export, and print the ids of its threads.

    FILE is UTF-8, or UTF-16 with a byte order mark. An export that was edited fails its checksum.

    The --json document has imported, and will_ask, which lists the runs that will ask before they act.
    """
    cli = Invocation(ctx, store, as_json, create=True)
    if file != files.STDIN:
        files.check_source(files.path_of(file))
    with files.open_text(file) as lines:
        done = cli.do(lambda runtime: runtime.import_with_report(lines, moved))
    if as_json:
        cli.terminal.document(imported=done.threads, will_ask=done.will_ask)
        return 0
    _report(cli, "imported", done.threads)
    if done.will_ask:
        cli.terminal.suggest(
            f"{escaping.count(len(done.will_ask), 'run')} may have gone on after this backup, and will ask "
            "before any call with effects. Start a worker, and look with:",
            cli.hints.command("pending"),
        )
    return 0


def migrate(ctx: Context, store: Store = None, as_json: AsJson = False) -> int:
    """Make or upgrade the store's tables, and count and index older threads, ahead of time.

    The --json document has store and format.
    """
    cli = Invocation(ctx, store, as_json, create=True)
    cli.do(lambda runtime: runtime.prepare_store())
    cli.do(lambda runtime: runtime.backfill_usage())
    cli.do(lambda runtime: runtime.backfill_search())
    if as_json:
        cli.terminal.document(store=cli.location.name, format=FORMAT_VERSION)
    else:
        cli.terminal.out.line(
            f"The store at {escaping.exact(cli.location.name)} is ready, in format {FORMAT_VERSION}."
        )
    return 0


def verify(
    ctx: Context, threads: ThreadsArgument = None, store: Store = None, as_json: AsJson = False
) -> int:
    """Replay journals, and check that they keep the promises.

    It prints a line for each problem, and exits 1 if there is any. With no THREAD it checks the pages of a
    SQLite file too. The --json document has problems.
    """
    cli = Invocation(ctx, store, as_json)
    problems = cli.do(lambda runtime: runtime.verify(*dict.fromkeys(threads or ())))
    if as_json:
        cli.terminal.document(problems=problems)
    else:
        for problem in problems:
            cli.terminal.out.line(escaping.exact(problem))
        cli.terminal.err.line(
            f"Found {escaping.count(len(problems), 'problem') if problems else 'no problem'}."
        )
    return 1 if problems else 0


def delete(
    ctx: Context, thread: ThreadArgument, yes: Yes = False, store: Store = None, as_json: AsJson = False
) -> int:
    """Remove everything of a thread, and of its children.

    The --json document has deleted.
    """
    cli = Invocation(ctx, store, as_json)
    status = cli.thread(thread).info.status
    below = " and all its children" if cli.do(lambda runtime: runtime.threads(parent=thread, limit=1)) else ""
    if not prompts.confirm_deletion(cli.terminal, f"the {status} thread {thread!r}{below}", yes):
        return 1
    cli.do(lambda runtime: runtime.delete(thread))
    return _report(cli, "deleted", [thread])


def prune(
    ctx: Context,
    older_than: Annotated[str, Option("--older-than", metavar="AGE", help="Such as 90m, 12h, 30d or 2w.")],
    waiting: Annotated[
        bool, Option("--waiting", help="Also those that were left waiting for a person or a signal.")
    ] = False,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Delete old threads that have nothing left to do.

    The --json document has deleted.
    """
    seconds, cli = options.age_seconds(older_than), Invocation(ctx, store, as_json)
    what = f"all finished {'and waiting ' if waiting else ''}threads older than {older_than}"
    if not prompts.confirm_deletion(cli.terminal, what, yes):
        return 1
    return _report(cli, "deleted", cli.do(lambda runtime: runtime.prune(seconds, waiting=waiting)))


def erase(
    ctx: Context,
    owner: Annotated[str, Option("--owner", metavar="NAME", help="Whose data.")],
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Stop an owner's work, and delete all that is theirs.

    The --json document has deleted, counts and is_purged.
    """
    cli = Invocation(ctx, store, as_json)
    count = len(cli.do(lambda runtime: runtime.threads(owner=owner)))
    what = f"the {escaping.count(count, 'thread')} of the owner {owner!r}, and all else that is theirs"
    if not prompts.confirm_deletion(cli.terminal, what, yes):
        return 1
    erased = cli.do(lambda runtime: runtime.erase(owner=owner))
    if as_json:
        cli.terminal.document(deleted=list(erased), counts=erased.counts, is_purged=erased.is_purged)
        return 0
    _report(cli, "deleted", erased)
    counts = (f"{name.replace('_', ' ')}: {count:,}" for name, count in erased.counts.items())
    cli.terminal.err.line(f"In all, {', '.join(counts)}. The calls stay in the usage, as nobody's.")
    if erased.unknown_calls:
        calls = escaping.count(erased.unknown_calls, "tool call")
        cli.terminal.err.line((f"{calls} may or may not have acted, and no record is left.", "yellow"))
    return 0


def _report(cli: Invocation, done: str, threads: list[str]) -> int:
    if cli.terminal.wants_json:
        cli.terminal.document(**{done: threads})
    else:
        for thread in threads:
            cli.terminal.out.line(escaping.exact(thread))
        cli.terminal.err.line(f"{done.capitalize()} {escaping.count(len(threads), 'thread')}.")
    return 0
