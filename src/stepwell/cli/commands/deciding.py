"""`approve`, `deny`, `answer`, `retry`, `signal` and `cancel`."""

from typing import Annotated

from typer import Argument, Context, Option

from stepwell.cli import app as apps
from stepwell.cli import options
from stepwell.cli.display import escaping, wording
from stepwell.cli.driver import Driver, result_fields
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, By, Store
from stepwell.errors import UsageError
from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny, Retry
from stepwell.kernel.format.request import RunRequest
from stepwell.runtime.queries import status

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
    by: By = None,
    app: AppOption = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Let a call run."""
    edited = None if arguments is None else options.json_object("--arguments", arguments)
    return _decide(Invocation(ctx, store, as_json), Approve(item_id, edited, options.who(by)), app)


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
    return _decide(Invocation(ctx, store, as_json), Deny(item_id, reason, options.who(by)), app)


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
    """Answer a question, or give the result of an uncertain call."""
    given = options.json_value("VALUE", value) if is_json else value
    return _decide(Invocation(ctx, store, as_json), Answer(item_id, given, options.who(by)), app)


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


def _decide(cli: Invocation, decision: Decision, app: str | None) -> int:
    terminal, item = cli.terminal, cli.do(lambda runtime: runtime.pending_item(decision.id))
    request = RunRequest(item.root, decisions=[decision])
    if app:
        driver = _driver(cli, app, item.root, "Nothing was decided. To only record the decision")
        results = driver.send(request)
        driver.report(results[-1])
        return driver.conclude(results[0])
    run_id = cli.do(lambda runtime: runtime.submit(request))
    if terminal.wants_json:
        terminal.document(status="recorded", decision=decision, thread=item.root, run_id=run_id)
    else:
        terminal.out.line(escaping.exact(f"Recorded: {item.subject} {wording.decision(decision)}"))
        terminal.suggest("A worker continues the run. Without one:", cli.hints.run(thread=item.root))
    return 0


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
    """Tell a workflow of an outside event."""
    given = options.json_value("VALUE", value) if is_json and value is not None else value
    cli = Invocation(ctx, store, as_json)
    terminal, root = cli.terminal, cli.thread(thread).info.root or thread
    driver = _driver(cli, app, root, "Nothing was sent. To only record the signal") if app else None
    awaited = status.awaited_signals(cli.thread(root))
    cli.do(lambda runtime: runtime.signal(thread, event, given))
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
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Stop a run, in whichever process it is."""
    if thread is None and run_id is None:
        raise UsageError("Say what to cancel: a THREAD, or --run RUN_ID.")
    cli = Invocation(ctx, store, as_json)
    result = cli.do(lambda runtime: runtime.cancel(thread, run_id=run_id, reason=reason, by=options.who(by)))
    if result is None:
        raise UsageError(f"Thread {thread!r} has had no run, so there is nothing to cancel.")
    if as_json:
        cli.terminal.document(**result_fields(result))
    elif result.status == "cancelled":
        cli.terminal.out.line(escaping.exact(f"Run {result.run_id} of thread {result.thread} is cancelled."))
        if root := cli.thread(result.thread).info.root:
            cli.terminal.suggest("Its parent goes on, with a worker or:", cli.hints.run(thread=root))
    else:
        cli.terminal.out.line(
            escaping.exact(f"Run {result.run_id} was not cancelled: it is {result.status}.")
        )
    return 0
