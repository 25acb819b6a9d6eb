"""`usage`."""

from typing import Annotated, Any

from typer import Context, Option

from stepwell.cli import options
from stepwell.cli.commands.reading import AgentName, Owner
from stepwell.cli.display import tables, wording
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store
from stepwell.kernel.format.model import Usage
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.owners.usage import UsageRow


def usage(
    ctx: Context,
    group_by: Annotated[
        str | None,
        Option("--group-by", metavar="FIELDS", help="Any of owner,agent,model,day,month. Dates are of UTC."),
    ] = None,
    owner: Owner = None,
    agent: AgentName = None,
    model: Annotated[str | None, Option("--model", metavar="NAME", help="Only this model's.")] = None,
    since: Annotated[
        str | None, Option("--since", metavar="TIME", help="A date of UTC, as 2026-03-01, or an age, as 7d.")
    ] = None,
    until: Annotated[str | None, Option("--until", metavar="TIME", help="Up to but not including.")] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Add up the tokens and cost of model calls, also those of deleted threads.

    The --json document has total and rows. Each row has usage, and the fields that it was grouped by.
    """
    cli = Invocation(ctx, store, as_json)
    fields: list[Any] = [] if group_by is None else list(dict.fromkeys(map(str.strip, group_by.split(","))))

    async def report(runtime: EdgeRuntime) -> list[UsageRow]:
        start, end = (
            None if x is None else options.time_seconds(x, runtime.queries.now()) for x in (since, until)
        )
        return await runtime.usage_by(*fields, owner=owner, agent=agent, model=model, since=start, until=end)

    rows = cli.do(report)
    total = sum((row.usage for row in rows), Usage())
    if as_json:
        cli.terminal.document(rows=rows, total=total)
    elif total == Usage():
        is_narrowed = {owner, agent, model, since, until} != {None}
        cli.terminal.err.line(f"There is no usage{' that matches' if is_narrowed else ''}.")
    else:
        heading = [*map(str.upper, fields), "TOKENS IN", "CACHED", "TOKENS OUT", "COST"]
        lines = [[*(getattr(row, name) or "-" for name in fields), *_amounts(row.usage)] for row in rows]
        tables.show(cli.terminal.out, [heading, *lines])
        if len(rows) > 1:
            cli.terminal.err.line((f"In all: {wording.tokens(total)}", "dim"))
    return 0


def _amounts(used: Usage) -> list[str]:
    counts = [f"{count:,}" for count in (used.input_tokens, used.cached_tokens, used.output_tokens)]
    return [*counts, "unknown" if used.cost is None else f"${used.cost:,.4f}"]
