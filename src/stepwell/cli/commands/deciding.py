"""`approve`, `deny`, `answer`, `retry`, `signal` and `cancel`."""

from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Context, Option

from stepwell.cli import app as apps
from stepwell.cli import options
from stepwell.cli.display import escaping, wording
from stepwell.cli.driver import Driver, announce_grant, result_fields
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, By, Store
from stepwell.errors import UsageError
from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny, GrantScope, Pending, Retry
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import status, votes

ItemId = Annotated[str, Argument(metavar="ID", help="From `stepwell pending`.")]
IsJson = Annotated[bool, Option("--as-json", help="Read VALUE as JSON.")]
AppOption = Annotated[
    str | None,
    Option("--app", metavar="APP", envvar="STEPWELL_APP", help="Also continue the run, with this app."),
]


def approve(
    ctx: Context,
    item_id: ItemId,
    arguments: Annotated[
        str | None, Option("--arguments", metavar="JSON", help="Run it with these instead: all of them.")
    ] = None,
    always: Annotated[bool, Option("--always", help="Allow later calls of this tool too.")] = False,
    matching: Annotated[
        list[str] | None,
        Option("--matching", metavar="NAME", help="Only if this argument is the same. Repeat it for more."),
    ] = None,
    scope: Annotated[
        GrantScope | None,
        Option("--scope", help="In this thread's tree, which is the default, or in all of its owner's."),
    ] = None,
    expires_in: Annotated[
        str | None, Option("--expires-in", metavar="TIME", help="Only for this long, as in 90m or 7d.")
    ] = None,
    by: By = None,
    app: AppOption = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Let a call run.

    It also passes a milestone, or whatever a guard holds back. If the item needs more approvers, your vote is
    recorded and the item stays open. --always cannot be used on such an item, or where a guard or the running
    tool asks.

    With an app, the --json document is that of `run`. Without one it has status ("recorded"), decision,
    thread, run_id and still_open, which is the item if it needs more votes. The same goes for `deny`,
    `answer` and `retry`.
    """
    edited = None if arguments is None else options.json_object("--arguments", arguments)
    if not always and (matching or scope or expires_in is not None):
        raise UsageError("--matching, --scope and --expires-in describe a grant. Add --always.")
    seconds = None if expires_in is None else options.age_seconds(expires_in, "a length of time")
    cli, decision = Invocation(ctx, store, as_json), Approve(item_id, edited, options.who(by))
    if always:
        item = cli.do(lambda runtime: runtime.pending_item(item_id))
        if scope == "owner" and item.owner is None:
            raise UsageError(f"Thread {item.root!r} has no owner. Leave out --scope, to cover only its tree.")
        values = _values(matching or [], item.arguments if edited is None else edited)
        decision = replace(decision, always=True, matching=values, scope=scope or "tree", expires_in=seconds)
    return _decide(cli, decision, app, has_text=edited is not None or bool(matching))


def _values(names: list[str], arguments: dict[str, Json]) -> dict[str, Json] | None:
    for name in names:
        if name not in arguments:
            known = ", ".join(map(repr, arguments)) or "none"
            raise UsageError(
                f"--matching takes the name of an argument, not {name!r}. The call has: {known}."
            )
    return {name: arguments[name] for name in names} or None


def deny(
    ctx: Context,
    item_id: ItemId,
    reason: Annotated[str | None, Option("--reason", metavar="TEXT", help="The model reads this.")] = None,
    by: By = None,
    app: AppOption = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Refuse a call or a question, or leave an uncertain call as it is."""
    decision = Deny(item_id, reason, options.who(by))
    return _decide(Invocation(ctx, store, as_json), decision, app, has_text=reason is not None)


def answer(
    ctx: Context,
    item_id: ItemId,
    value: Annotated[str, Argument(metavar="VALUE", help="Text, unless --as-json is given.")],
    is_json: IsJson = False,
    by: By = None,
    app: AppOption = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Answer a question, or give the result of an uncertain call.

    Put -- before a VALUE that starts with a dash.
    """
    given = options.json_value("VALUE", value) if is_json else value
    return _decide(
        Invocation(ctx, store, as_json),
        Answer(item_id, given, options.who(by)),
        app,
        has_text=given is not None,
    )


def retry(
    ctx: Context,
    item_id: ItemId,
    by: By = None,
    app: AppOption = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Run an uncertain call again. You vouch that this is safe."""
    return _decide(Invocation(ctx, store, as_json), Retry(item_id, options.who(by)), app)


def _decide(cli: Invocation, decision: Decision, app: str | None, *, has_text: bool = False) -> int:
    terminal, item = cli.terminal, cli.do(lambda runtime: runtime.pending_item(decision.id))
    request = RunRequest(item.root, decisions=[decision])
    if app:
        driver = _driver(cli, app, item.root, "Nothing was decided. To only record the decision")
        results = driver.send(request)
        _announce_grant(cli, item, decision)
        driver.report(results[-1])
        return driver.conclude(results[0])
    if has_text:
        _refuse_if_it_redacts(cli, {item.thread, item.root}, "Nothing was decided")
    run_id = cli.do(lambda runtime: runtime.submit(request))
    still_open = cli.do(lambda runtime: _if_open(runtime, item))
    if terminal.wants_json:
        terminal.document(
            status="recorded", decision=decision, thread=item.root, run_id=run_id, still_open=still_open
        )
    elif still_open:
        terminal.out.line(escaping.exact(f"Recorded: the vote of {decision.by} for {item.subject}"))
        needed = "; and ".join(votes.still_needed(still_open))
        terminal.out.line(escaping.exact(f"It is still open, and needs {needed}."))
    else:
        terminal.out.line(escaping.exact(f"Recorded: {item.subject} {wording.decision(decision)}"))
        terminal.suggest("A worker continues the run. Without one:", cli.hints.run(thread=item.root))
    _announce_grant(cli, item, decision)
    return 0


async def _if_open(runtime: EdgeRuntime, item: Pending) -> Pending | None:
    row = await runtime.queries.find_item(item.id)
    return row.item if row and runtime.queries.is_open(row) else None


def _announce_grant(cli: Invocation, item: Pending, decision: Decision) -> None:
    if isinstance(decision, Approve) and decision.always and not announce_grant(cli, item):
        cli.terminal.err.line(("No grant holds, so later calls are still asked about.", "yellow"))


def _refuse_if_it_redacts(cli: Invocation, threads: set[str], outcome: str) -> None:
    """The runtime refuses this too, but its remedy is one for a program."""
    for thread in threads:
        if cli.thread(thread).details.redacts:
            raise UsageError(
                f"{outcome}. The agent of thread {thread!r} redacts text before it is stored, and this "
                "command needs the app to do that. Add --app APP, or set STEPWELL_APP."
            )


def _driver(cli: Invocation, app: str, root: str, otherwise: str) -> Driver:
    try:
        loaded = apps.load(cli, app)
        agent = loaded.choose(None, cli.thread(root).info.agent)
    except UsageError as error:
        raise UsageError(f"{error}\n{otherwise}, add --app=") from None
    return Driver(cli, loaded, agent, root)


def signal(
    ctx: Context,
    thread: Annotated[str, Argument(metavar="THREAD", help="The thread that runs the workflow.")],
    event: Annotated[str, Argument(metavar="EVENT", help="The name that its node waits for.")],
    value: Annotated[str | None, Argument(metavar="VALUE", help="Text, unless --as-json is given.")] = None,
    is_json: IsJson = False,
    app: AppOption = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Tell a workflow of an outside event.

    THREAD is the one whose node waits, which may be a child. `run` and `show` print the command to use.

    With an app, the --json document is that of `run`. Without one it has status ("recorded"), event, awaited
    and thread.
    """
    given = options.json_value("VALUE", value) if is_json and value is not None else value
    cli = Invocation(ctx, store, as_json)
    terminal, root = cli.terminal, cli.thread(thread).info.root or thread
    driver = _driver(cli, app, root, "Nothing was sent. To only record the signal") if app else None
    awaited = status.awaited_signals(cli.thread(root))
    if given is not None and not driver:
        _refuse_if_it_redacts(cli, {thread}, "Nothing was sent")
    cli.do(lambda runtime: runtime.signal(thread, event, given), driver.agents if driver else ())
    if not (is_awaited := (thread, event) in awaited):
        terminal.err.line(("No node of this thread waits for that yet. It is kept until one does.", "yellow"))
    if driver:
        result = driver.send(RunRequest(root))[-1]
        driver.report(result)
        return driver.conclude(result)
    if as_json:
        terminal.document(status="recorded", event=event, awaited=is_awaited, thread=thread)
        return 0
    terminal.out.line(escaping.exact(f"Recorded: the signal {event}"))
    if is_awaited:
        terminal.suggest("A worker continues the run. Without one:", cli.hints.run(thread=root))
    elif awaited:
        terminal.suggest("These are waited for:", *cli.hints.signals(awaited))
    return 0


def cancel(
    ctx: Context,
    thread: Annotated[
        str | None, Argument(metavar="THREAD", help="Cancel this thread's current run.")
    ] = None,
    run_id: Annotated[str | None, Option("--run", metavar="RUN_ID", help="Or this run.")] = None,
    reason: Annotated[str | None, Option("--reason", metavar="TEXT", help="Kept with the run.")] = None,
    by: By = None,
    app: Annotated[
        str | None,
        Option("--app", metavar="APP", envvar="STEPWELL_APP", help="Also undo a workflow, with this app."),
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Stop a run, in whichever process it is.

    Cancelling a child stops only that child, and its parent goes on.

    A workflow with `undo` steps is undone first, which runs your code. With --app, the command does that, and
    exits 3 if a step waits for a person. Without it, a worker or `run --thread` does it later.

    The --json document is that of `run`.
    """
    if thread is None and run_id is None:
        raise UsageError("Say what to cancel: a THREAD, or --run RUN_ID.")
    cli = Invocation(ctx, store, as_json)
    view = cli.thread(thread if run_id is None and thread is not None else cli.run(run_id or "").thread)
    root, driver = view.info.root or view.info.id, None
    # The app is loaded only where it is needed, so that a broken one does not stand in the way of a cancel.
    if reason and view.details.redacts and app:
        driver = _driver(cli, app, root, "Nothing was cancelled. To cancel it without the reason")
    elif reason and view.details.redacts:
        cli.terminal.err.line(("The reason is left out, since only the app can redact it (--app).", "yellow"))

    async def stop(runtime: EdgeRuntime) -> tuple[RunResult | None, str | None]:
        cursor = await runtime.queries.last_cursor(await runtime.queries.thread(root))
        result = await runtime.cancel(thread, run_id=run_id, reason=reason, by=options.who(by))
        await runtime.drain()
        return result, cursor

    result, before = cli.do(stop, driver.agents if driver else ())
    if result is None:
        raise UsageError(f"Thread {thread!r} has had no run, so there is nothing to cancel.")
    if result.status == "waiting" and app:
        driver = driver or _driver(cli, app, root, "The cancel is recorded. To leave the undoing to a worker")
        return _undo(driver, before, options.who(by))
    if as_json:
        cli.terminal.document(**result_fields(result))
    elif result.status == "cancelled":
        cli.terminal.out.line(escaping.exact(f"Run {result.run_id} of thread {result.thread} is cancelled."))
        if view.info.root:
            cli.terminal.suggest("Its parent goes on, with a worker or:", cli.hints.run(thread=root))
    elif result.status == "waiting":
        cli.terminal.out.line(escaping.exact(f"Run {result.run_id} stops once its work has been undone."))
        if result.pending:
            cli.terminal.suggest("That waits for a person:", cli.hints.command("pending", thread=root))
        else:
            cli.terminal.suggest("A worker does that. Without one:", cli.hints.run(thread=root))
    else:
        cli.terminal.out.line(
            escaping.exact(f"Run {result.run_id} was not cancelled: it is {result.status}.")
        )
    return 0


def _undo(driver: Driver, cursor: str | None, by: str | None) -> int:
    result = driver.ask(driver.follow(cursor), by)
    driver.report(result)
    exit_status = driver.conclude(result)
    return 0 if result.status == "cancelled" else exit_status
