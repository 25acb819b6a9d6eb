"""`schedules list`, `set`, `pause`, `resume`, `run` and `delete`."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec.structs import replace
from typer import Argument, Context, Option

from stepwell.cli import app as apps
from stepwell.cli import files, options
from stepwell.cli.commands.reading import Owner
from stepwell.cli.display import escaping, prompts, wording
from stepwell.cli.display.terminal import STATUS_STYLES
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AppArgument, AsJson, By, Store, Yes
from stepwell.cli.run_arguments import RunArguments, takes_run_arguments
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import as_text
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import Missed, Overlap, RunInfo, Schedule
from stepwell.runtime.queries.owners import schedule_fields

HELP = "List, set, pause, resume, run and delete the schedules that workers start runs by."
Name = Annotated[str, Argument(metavar="NAME", help="The schedule's name.")]
Whose = Annotated[str | None, Option("--owner", metavar="NAME", help="Whose it is, if it has an owner.")]


def list_(ctx: Context, owner: Owner = None, store: Store = None, as_json: AsJson = False) -> int:
    """List the schedules, each with its next run, its last run and any error.

    The --json document has schedules, each with name, owner, its times, agent, thread, input, is_paused,
    next_at, last_at, last_run and error. So does that of `set`, `pause` or `resume`.
    """
    cli = Invocation(ctx, store, as_json)
    return _show(cli, cli.do(lambda runtime: runtime.schedules(owner=owner)))


@takes_run_arguments
def set_(
    ctx: Context,
    name: Name,
    app: AppArgument,
    prompt: Annotated[str | None, Argument(metavar="PROMPT", help="- reads standard input.")] = None,
    *,
    cron: Annotated[str | None, Option("--cron", metavar="FIELDS", help="Such as '0 7 * * 1-5'.")] = None,
    timezone: Annotated[str, Option("--timezone", metavar="ZONE", help="Such as Europe/Oslo.")] = "UTC",
    every: Annotated[str | None, Option("--every", metavar="TIME", help="Such as 90s, 15m or 1d.")] = None,
    missed: Annotated[
        Missed,
        Option("--missed", help="If ticks were missed: run once for them, run all of them, or skip them."),
    ] = "once",
    overlap: Annotated[
        Overlap, Option("--overlap", help="If its last run is unfinished: wait for it, or allow another.")
    ] = "wait",
    arguments: RunArguments,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Add a schedule, or replace the one with this name and owner.

    Give --cron or --every. It starts runs only while a `worker` or `serve` has its agent.
    """
    if (cron is None) == (every is None):
        raise UsageError("Say when it runs, with either --cron or --every.")
    if arguments.file and prompt is None:
        raise UsageError("--file goes with a message. Give a PROMPT too.")
    seconds = None if every is None else options.age_seconds(every, "an interval")
    cli, request = Invocation(ctx, store, as_json, create=True), arguments.request(options.who(by))
    if prompt is not None:
        text = files.read_prompt() if prompt == files.STDIN else prompt
        request = request.with_messages([Message.user(text, *arguments.attachments())])
    loaded, thread = apps.load(cli, app), arguments.thread
    view = None if thread is None else cli.do(lambda runtime: runtime.queries.find_thread(thread))
    chosen = loaded.choose(arguments.agent, view.info.agent if view else None)
    if prompt is None and chosen.needs_input:
        raise UsageError("There is nothing to run. Give a PROMPT.")
    request = chosen.with_text_as_input(replace(request, agent_id=chosen.name))
    made = cli.do(
        lambda runtime: runtime.schedule(
            name, cron=cron, timezone=timezone, every=seconds, input=request, missed=missed, overlap=overlap
        ),
        loaded.agents,
    )
    _show(cli, [made])
    if not as_json:
        cli.terminal.suggest("It runs only while there is a worker:", cli.hints.command("worker", app))
    return 0


def pause(ctx: Context, name: Name, owner: Whose = None, store: Store = None, as_json: AsJson = False) -> int:
    """Start no more runs by a schedule until it is resumed."""
    cli = Invocation(ctx, store, as_json)
    _find(cli, name, owner)
    cli.do(lambda runtime: runtime.pause_schedule(name, owner=owner))
    return _show(cli, [_find(cli, name, owner)])


def resume(
    ctx: Context, name: Name, owner: Whose = None, store: Store = None, as_json: AsJson = False
) -> int:
    """Go on with a paused schedule, from its next tick."""
    cli = Invocation(ctx, store, as_json)
    _find(cli, name, owner)
    cli.do(lambda runtime: runtime.resume_schedule(name, owner=owner))
    return _show(cli, [_find(cli, name, owner)])


def run(
    ctx: Context,
    name: Name,
    owner: Whose = None,
    app: Annotated[
        str | None,
        Option("--app", metavar="APP", envvar="STEPWELL_APP", help="Needed if its thread's agent redacts."),
    ] = None,
    by: By = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Queue a schedule's run now, and print the run's id. No tick moves.

    The --json document has run_id and thread.
    """
    cli = Invocation(ctx, store, as_json)
    found, agents = _find(cli, name, owner), apps.load(cli, app).agents if app else ()
    thread = found.request.thread_id
    view = cli.do(lambda runtime: runtime.queries.find_thread(thread)) if thread else None
    if view and view.details.redacts and not app:
        raise UsageError(f"The agent of thread {thread!r} redacts. Add --app APP, or set STEPWELL_APP.")
    started = cli.run(cli.do(lambda runtime: runtime.run_schedule_for(found, options.who(by)), agents))
    if as_json:
        cli.terminal.document(run_id=started.id, thread=started.thread)
    else:
        cli.terminal.out.line(started.id)
        cli.terminal.suggest("A worker takes it up. Without one:", cli.hints.run(thread=started.thread))
    return 0


def delete(
    ctx: Context,
    name: Name,
    owner: Whose = None,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Delete a schedule. Runs that it has started go on.

    The --json document has deleted, which is the name, and owner.
    """
    cli = Invocation(ctx, store, as_json)
    _find(cli, name, owner)
    if not prompts.confirm_deletion(cli.terminal, f"the schedule {name!r}", yes):
        return 1
    cli.do(lambda runtime: runtime.delete_schedule(name, owner=owner))
    if as_json:
        cli.terminal.document(deleted=name, owner=owner)
    else:
        cli.terminal.out.line(escaping.exact(f"Deleted: {name}"))
    return 0


COMMANDS = (list_, set_, pause, resume, run, delete)


def _find(cli: Invocation, name: str, owner: str | None) -> Schedule:
    check_id("A schedule's name", name)
    if owner is not None:
        check_id("--owner", owner)
    if found := cli.do(lambda runtime: runtime.queries.find_schedule(name, owner)):
        return found
    whose = f"of {owner!r}." if owner else "without an owner. If it has one, add --owner."
    raise NotFound(f"There is no schedule {name!r} {whose} List them with: {cli.hints.command('schedules')}")


def _show(cli: Invocation, schedules: list[Schedule]) -> int:
    async def last_runs(runtime: EdgeRuntime) -> list[RunInfo | None]:
        return [await runtime.queries.find_run(x.last_run_id) if x.last_run_id else None for x in schedules]

    pairs = list(zip(schedules, cli.do(last_runs), strict=True))
    if cli.terminal.wants_json:
        cli.terminal.document(schedules=[schedule_fields(x) | {"last_run": last} for x, last in pairs])
    elif not pairs:
        cli.terminal.err.line("No schedule was found.")
    else:
        for schedule, last in pairs:
            _describe(cli, schedule, last)
    return 0


def _time(schedule: Schedule, seconds: float) -> str:
    """A time with its zone, which is that of the cron fields if this machine knows it."""
    form = "%Y-%m-%d %H:%M:%S %Z"
    if schedule.cron:
        with suppress(LookupError, OverflowError, OSError, ValueError):
            return datetime.fromtimestamp(seconds, ZoneInfo(schedule.timezone)).strftime(form)
    return escaping.local_time(seconds, form)


def _describe(cli: Invocation, schedule: Schedule, last: RunInfo | None) -> None:
    out, request = cli.terminal.out, schedule.request
    if request.agent_id is None:  # It is damaged, so only its name and owner are known.
        out.line((escaping.exact(schedule.name), "bold"), "  ", (wording.facts(schedule, "owner"), "dim"))
        out.line("  error  ", (schedule.error or "", "red"))
        return
    when = f"every {schedule.every:,.15g} s" if schedule.every else f"{schedule.cron} ({schedule.timezone})"
    facts = ", ".join([escaping.exact(when), wording.facts(request, "agent_id", "owner", "thread_id")])
    out.line((escaping.exact(schedule.name), "bold"), "  ", (facts, "dim"))
    out.line("  input  ", wording.brief(request.turns[-1].text if request.turns else as_text(request.input)))
    following = _time(schedule, schedule.next_at) if schedule.next_at else "never"
    out.line("  next   ", ("paused", "yellow") if schedule.is_paused else following)
    if schedule.last_at and last:
        status = (wording.status(last.status, last.reason), STATUS_STYLES.get(last.status, ""))
        out.line(
            f"  last   {_time(schedule, schedule.last_at)}  ",
            status,
            f", thread {escaping.exact(last.thread)}",
        )
    else:
        out.line("  last   ", _time(schedule, schedule.last_at) if schedule.last_at else "never")
    if schedule.error:
        out.line("  error  ", (escaping.exact(schedule.error), "red"))
