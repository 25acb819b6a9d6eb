"""`run`, `chat` and `worker`: the commands that start with an app."""

import logging
from contextlib import AsyncExitStack
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Context, Option

from stepwell.cli import app as apps
from stepwell.cli import chat_input, files, options
from stepwell.cli.chatting import Chat
from stepwell.cli.display import escaping
from stepwell.cli.driver import EXIT_STATUS, Driver
from stepwell.cli.invocation import Invocation
from stepwell.cli.loop import Interrupted
from stepwell.cli.options import AppArgument, AsJson, By, Store
from stepwell.cli.run_arguments import RunArguments, takes_run_arguments
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.validation import check_request
from stepwell.runtime.edge import SERVICE_GRACE_SECONDS, EdgeRuntime
from stepwell.runtime.queries import ThreadView

log = logging.getLogger("stepwell")


@takes_run_arguments
def run(
    ctx: Context,
    app: AppArgument,
    prompt: Annotated[
        str | None, Argument(metavar="PROMPT", help="- reads standard input. Omit it to resume a thread.")
    ] = None,
    *,
    arguments: RunArguments,
    continue_run: Annotated[
        str | None, Option("--continue", metavar="RUN_ID", help="Continue a failed or waiting run.")
    ] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Run again the nodes and items that did not complete.")
    ] = False,
    run_id: Annotated[
        str | None,
        Option(
            "--run-id",
            metavar="ID",
            help="Make the command safe to repeat: it then resumes this run, or prints its result. "
            "The thread's id defaults to the same.",
        ),
    ] = None,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Start or resume a run.

    On a terminal, it asks about each item that the run waits for. `later` or Ctrl-D leaves the item open,
    `edit` changes the arguments, and `always` also allows later calls. Without a terminal it exits 3, and
    prints the commands that decide the item.

    A workflow that reads no input needs no PROMPT. A PROMPT for a thread whose workflow has not finished is
    refused, since it would run the whole graph again.

    The --json document has status, reason, output (null unless the run completed), text, pending, usage,
    error, thread, run_id, resume_at and awaited.
    """
    if arguments.file and prompt is None:
        raise UsageError("--file goes with a message. Give a PROMPT too.")
    thread = run_id if arguments.thread is None and continue_run is None else arguments.thread
    if retry_failed and (prompt is not None or (thread is None and continue_run is None)):
        raise UsageError("--retry-failed works on a thread's last run. Give --thread, and no PROMPT.")
    is_bare = prompt is None and thread is None and continue_run is None
    cli = Invocation(ctx, store, as_json, create=continue_run is None and not retry_failed)
    request = replace(
        arguments.request(options.who(by)),
        continue_run_id=continue_run,
        retry_failed=retry_failed,
        run_id_hint=run_id,
    )
    if prompt is not None:
        request = request.with_messages(files.read_prompt() if prompt == files.STDIN else prompt)
    check_request(request)
    if attached := arguments.attachments():
        request = request.with_messages([Message.user(*request.turns[0].parts, *attached)])
    loaded = apps.load(cli, app)
    if continue_run is not None and thread is None:
        thread = cli.run(continue_run).thread
    must_exist = prompt is None and not is_bare and all(agent.needs_input for agent in loaded.agents)
    if must_exist:
        cli.require_store()
    view = _find(cli, thread, must_exist=must_exist or retry_failed)
    thread = thread or cli.location.new_thread_id()
    chosen = loaded.choose(arguments.agent, view.info.agent if view else None)
    request = chosen.with_text_as_input(replace(request, thread_id=thread, agent_id=chosen.name))
    if run_id is not None and continue_run is None and not retry_failed:
        # The same command must be the same request: a new run, whoever has the thread by now.
        request = replace(request, agent_id=arguments.agent, input=request.input if request.has_task else {})
        is_bare = prompt is None
    if is_bare and chosen.needs_input:
        raise UsageError("There is nothing to run. Give a PROMPT, or --thread or --continue to resume.")
    driver = Driver(cli, loaded, chosen, thread)
    result = driver.converse(request, options.who(by))
    if result.pending and cli.run(result.run_id).status == "queued":
        cli.terminal.err.line("Your message is queued behind an earlier run, which waits for a decision.")
    if request.on_busy == "aside" and driver.is_aside(result):
        driver.report_aside(result)
    else:
        driver.report(result)
    return driver.conclude(result)


@takes_run_arguments
def chat(
    ctx: Context, app: AppArgument, *, arguments: RunArguments, by: By = None, store: Store = None
) -> int:
    """Talk to an agent, one run for each line.

    /exit or Ctrl-D ends it. On a terminal, `/file PATH` adds a file to your next line. While the thread waits
    only for other people's votes, your lines are answered as asides, and /continue looks for their decision.
    """
    cli = Invocation(ctx, store, as_json=False, create=True)
    check_request(blank := arguments.request(options.who(by)))
    attached = arguments.attachments()
    loaded, view = apps.load(cli, app), _find(cli, arguments.thread)
    thread = arguments.thread or cli.location.new_thread_id()
    chosen = loaded.choose(arguments.agent, view.info.agent if view else None)
    blank = replace(blank, thread_id=thread, agent_id=chosen.name)
    same = {"model": arguments.model, "metadata": arguments.metadata, "by": by}
    on_busy = None if arguments.on_busy == "queue" else arguments.on_busy
    driver = Driver(cli, loaded, chosen, thread, "chat", **same, on_busy=on_busy)
    talk, farewell, exists = Chat(cli, driver, chosen, blank, options.who(by)), cli.loop.farewell, bool(view)
    cli.terminal.err.line((f"Thread {escaping.exact(thread)}. Leave with /exit or Ctrl-D.", "dim"))
    if not exists:
        cli.loop.farewell = ""
    if view and view.info.status in ("running", "waiting"):
        talk.resume()
    typed = chat_input.messages(cli.terminal, attached, talk.handle)
    while not talk.is_stuck and (message := next(typed, None)):
        cli.loop.farewell, exists = farewell, True
        talk.say(message)
    if exists and cli.location.is_durable:
        cli.terminal.suggest("Come back with:", driver.resume_command)
    return EXIT_STATUS[talk.status]


def worker(
    ctx: Context,
    app: AppArgument,
    concurrency: Annotated[int, Option(min=1, metavar="N", help="How many threads to run at once.")] = 32,
    until_idle: Annotated[bool, Option("--until-idle", help="Exit when nothing is left to do now.")] = False,
    retention: options.Retention = None,
    grace: options.Grace = SERVICE_GRACE_SECONDS,
    metrics_port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="Serve Prometheus metrics here, with no token."),
    ] = None,
    metrics_host: Annotated[str | None, Option(metavar="ADDRESS", help="By default 127.0.0.1.")] = None,
    store: Store = None,
) -> int:
    """Serve requests, decisions, timers and schedules, and recover orphaned runs.

    It logs to standard error. On Postgres, the work of a killed process is due only after the store's
    takeover_seconds, so --until-idle may exit before then.
    """
    if metrics_host is not None and metrics_port is None:
        raise UsageError("--metrics-host needs --metrics-port. Give both.")
    age = None if retention is None else options.age_seconds(retention)

    async def work(runtime: EdgeRuntime) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(cli.grace(runtime, grace))
            if metrics_port is not None:
                host = metrics_host or "127.0.0.1"
                port = await stack.enter_async_context(runtime.metrics_page().served_at(host, metrics_port))
                log.info("Metrics: http://%s:%s/metrics", f"[{host}]" if ":" in host else host, port)
            await runtime.work(concurrency=concurrency, until_idle=until_idle, retention=age)

    cli = Invocation(ctx, store, as_json=False, create=True)
    agents = apps.load(cli, app, log_times=True).agents
    if log.level == logging.NOTSET:
        log.setLevel(min(logging.INFO, log.getEffectiveLevel()))
    cli.loop.farewell = "Unfinished runs stay in the store, for the next worker.\n"
    try:
        log.info("Serving %s from %s", ", ".join(repr(agent.name) for agent in agents), cli.location.name)
        cli.do(work, agents)
        if cli.do(lambda runtime: runtime.runs(status="running", limit=1)):
            log.info("Stopped: the unfinished runs are for other agents, or other processes hold them")
        else:
            log.info("Stopped: nothing is left to do")
    except Interrupted:
        log.info("Stopped by a signal")
    return 0


def _find(cli: Invocation, thread: str | None, *, must_exist: bool = False) -> ThreadView | None:
    try:
        view = None if thread is None else cli.thread(thread)
    except NotFound:
        if must_exist:
            raise
        return None
    if view and view.info.root:
        raise UsageError(
            f"Thread {thread!r} is a child, which runs only with its tree. Use --thread {view.info.root}, "
            "or fork the child to talk to it."
        )
    return view
