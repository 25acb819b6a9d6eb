"""`pending`, `threads`, `runs` and `show`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from typer import Context, Option

from stepwell.cli import budget_remedy
from stepwell.cli.display import escaping, prompts, tables, wording
from stepwell.cli.display.terminal import STATUS_STYLES
from stepwell.cli.display.timeline import Timeline
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store, ThreadArgument, time_seconds
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.status import ThreadStatus
from stepwell.kernel.records import Record
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import RunInfo, RunStatus, ThreadInfo, ThreadView
from stepwell.runtime.queries.listing import MAX_PAGE, Listing, Row, ThreadOrder
from stepwell.runtime.queries.status import awaited_signals, lacks_a_process
from stepwell.runtime.runtime import Runtime

PAGE_ROWS = 50
Limit = Annotated[int, Option("--limit", min=1, max=MAX_PAGE, metavar="N", help="How many to list.")]
After = Annotated[str | None, Option("--after", metavar="NEXT", help="As the page before printed it.")]
Thread = Annotated[str | None, Option("--thread", metavar="ID", help="Only this thread's.")]
Owner = Annotated[str | None, Option("--owner", metavar="NAME", help="Only this owner's.")]
AgentName = Annotated[str | None, Option("--agent", metavar="NAME", help="Only this agent's.")]
_MINUTE = "%Y-%m-%d %H:%M"


def pending(
    ctx: Context,
    thread: Thread = None,
    owner: Owner = None,
    agent: AgentName = None,
    tool: Annotated[str | None, Option("--tool", metavar="NAME", help="Only calls of this tool.")] = None,
    limit: Limit = PAGE_ROWS,
    after: After = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List what waits for a person, oldest first.

    With --thread, the top thread of a tree gives its children's items too. The --json document has pending,
    and next, which is the --after of the next page or null.
    """
    cli = Invocation(ctx, store, as_json)
    if thread is not None:
        cli.thread(thread)

    def show_items(items: list[Pending]) -> None:
        for number, item in enumerate(items):
            if number:
                cli.terminal.out.line()
            prompts.show_item(cli.terminal.out, item)
            cli.terminal.suggest("Decide with:", *cli.hints.decisions(item))

    where = {"thread": thread, "owner": owner, "agent": agent, "tool": tool}
    return _list(cli, "pending", Runtime.pending, show_items, limit, after, **where)


def threads(
    ctx: Context,
    status: Annotated[ThreadStatus | None, Option("--status", help="Only those with this status.")] = None,
    agent: AgentName = None,
    owner: Owner = None,
    parent: Annotated[str | None, Option("--parent", metavar="ID", help="This thread's children.")] = None,
    search: Annotated[
        str | None, Option("--search", metavar="WORDS", help="Only where one message has all these words.")
    ] = None,
    since: Annotated[
        str | None,
        Option("--since", metavar="TIME", help="Last active since a date of UTC, or an age, as 7d."),
    ] = None,
    until: Annotated[str | None, Option("--until", metavar="TIME", help="Last active before this.")] = None,
    order: Annotated[ThreadOrder | None, Option("--order", help="Latest first. Default: created.")] = None,
    limit: Limit = PAGE_ROWS,
    after: After = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List or search threads, newest first.

    Children are listed only with --parent. The --json document has threads, and next, which is the --after of
    the next page or null.
    """
    cli = Invocation(ctx, store, as_json)
    if parent is not None:
        cli.thread(parent)

    def show_threads(found: list[ThreadInfo]) -> None:
        rows = [
            [x.id, x.status, x.agent or "-", escaping.local_time(x.updated_at, _MINUTE), x.owner or ""]
            for x in found
        ]
        heading = ["THREAD", "STATUS", "AGENT", "UPDATED", "OWNER" if any(x.owner for x in found) else ""]
        if search is not None:
            heading.append("SAID")
            rows = [[*row, x.excerpt] for row, x in zip(rows, found, strict=True)]
        tables.show(cli.terminal.out, [heading, *rows])

    async def fetch(runtime: EdgeRuntime, **given: Any) -> Listing[ThreadInfo]:
        start, end = (None if x is None else time_seconds(x, runtime.queries.now()) for x in (since, until))
        given.update(since=start, until=end, order=order or "created")
        return await runtime.threads(**given)

    where = {"status": status, "agent": agent, "owner": owner, "parent": parent, "search": search}
    return _list(
        cli, "threads", fetch, show_threads, limit, after, since=since, until=until, order=order, **where
    )


def runs(
    ctx: Context,
    thread: Thread = None,
    status: Annotated[RunStatus | None, Option("--status", help="Only those with this status.")] = None,
    agent: AgentName = None,
    owner: Owner = None,
    dispatch_id: Annotated[str | None, Option(metavar="ID", help="Find by dispatch id.")] = None,
    session_id: Annotated[str | None, Option(metavar="ID", help="Find by session id.")] = None,
    transport_request_id: Annotated[
        str | None, Option(metavar="ID", help="Find by transport request id.")
    ] = None,
    parent: Annotated[str | None, Option(metavar="RUN_ID", help="Children of this run.")] = None,
    parent_thread: Annotated[str | None, Option(metavar="ID", help="Children of this thread.")] = None,
    limit: Limit = PAGE_ROWS,
    after: After = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List runs, newest first.

    Children's runs are listed only with --thread, --agent or a parent. The --json document has runs, and
    next, which is the --after of the next page or null.
    """
    cli = Invocation(ctx, store, as_json)
    if thread is not None:
        cli.thread(thread)

    def show_runs(found: list[RunInfo]) -> None:
        for run in found:
            cli.terminal.out.line(
                (escaping.exact(run.id), "bold"),
                f"  {escaping.local_time(run.created_at, _MINUTE)}  ",
                (wording.status(run.status, run.reason), STATUS_STYLES.get(run.status, "")),
            )
            facts = wording.facts(run, "thread", "agent", "joined", *wording.TRACE_FIELDS)
            cli.terminal.out.paragraph(facts, indent=2)

    async def fetch(
        runtime: Runtime, parent: str | None, parent_thread: str | None, **where: Any
    ) -> Listing[RunInfo]:
        is_root = True if {thread, agent, parent, parent_thread} == {None} else None
        return await runtime.runs(
            parent_run_id=parent, parent_thread_id=parent_thread, is_root=is_root, **where
        )

    return _list(
        cli,
        "runs",
        fetch,
        show_runs,
        limit,
        after,
        thread=thread,
        status=status,
        agent=agent,
        owner=owner,
        dispatch_id=dispatch_id,
        session_id=session_id,
        transport_request_id=transport_request_id,
        parent=parent,
        parent_thread=parent_thread,
    )


def _list(
    cli: Invocation,
    verb: str,
    fetch: Callable[..., Awaitable[Listing[Row]]],
    show_rows: Callable[[list[Row]], None],
    limit: int,
    after: str | None,
    **where: Any,
) -> int:
    """Each key of `where` is the name of both an argument of `fetch` and an option."""
    rows = cli.do(lambda runtime: fetch(runtime, after=after, limit=limit, **where))
    terminal, last = cli.terminal, rows.next
    if terminal.wants_json:
        terminal.document(**{verb: rows, "next": last})
    elif not rows:
        narrowed = " that match" if after or any(value is not None for value in where.values()) else ""
        terminal.err.line(f"There are no {'pending items' if verb == 'pending' else verb}{narrowed}.")
    else:
        show_rows(rows)
        if last:
            command = cli.hints.command(
                verb, **where, limit=None if limit == PAGE_ROWS else limit, after=last
            )
            terminal.suggest(f"The list is cut at {limit}. For the next page:", command)
    return 0


def show(
    ctx: Context,
    thread: ThreadArgument,
    full: Annotated[bool, Option("--full", help="Shorten nothing.")] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Print a thread's timeline, and draw the tree of its children.

    Each record has its local time, its cursor and the loop states that it entered. Unread mail comes last.
    Without --full, long texts are cut and a node shows at most 5 children, failures first.

    The --json document has thread, events, mailbox, pending and tree. A tree has name, thread, status, steps,
    usage, waits_for and nodes, whose children are trees.
    """
    cli = Invocation(ctx, store, as_json)
    terminal = cli.terminal

    async def show_thread(runtime: EdgeRuntime) -> None:
        view = await runtime.queries.thread(thread)
        records: list[Record] = []
        timeline = None if as_json else Timeline(terminal.out, view, full=full)
        async for record in runtime.events(thread, follow=False):
            if isinstance(record, Record):
                (timeline.add if timeline else records.append)(record)
            if terminal.out.is_gone:
                return
        mail = await runtime.queries.mail(thread)
        tree = await runtime.queries.tree(view, full=full, format_time=escaping.local_time)
        if timeline:
            timeline.end(mail, tree)
            _suggest_next(cli, view)
            if view.run and view.run.reason is Reason.BUDGET_LIMIT and not view.info.root:
                await budget_remedy.suggest(cli, runtime, thread)
                terminal.suggest("Continue it with:", cli.hints.run(continue_=view.run.id))
        else:
            terminal.document(thread=view.info, events=records, mailbox=mail, pending=view.pending, tree=tree)

    cli.do(show_thread)
    return 0


def _suggest_next(cli: Invocation, view: ThreadView) -> None:
    thread = view.info.root or view.info.id
    if view.info.status == "waiting" and (signals := awaited_signals(view)):
        cli.terminal.suggest("It waits for a signal. Send it with:", *cli.hints.signals(signals))
    if view.pending:
        cli.terminal.suggest("See what it waits for, in full:", cli.hints.command("pending", thread=thread))
    elif lacks_a_process(view):
        cli.terminal.suggest("No process is running it. Start a worker, or:", cli.hints.run(thread=thread))
