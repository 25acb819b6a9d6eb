"""`budgets list`, `set` and `remove`."""

from typing import Annotated, Any, Literal

from typer import Context, Option

from stepwell.cli import owner_choice
from stepwell.cli.display import escaping, tables
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store, Yes
from stepwell.cli.owner_choice import Default, OwnerArgument
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.config import Limits
from stepwell.runtime.queries.owners import budget_fields
from stepwell.runtime.runtime import Runtime

HELP = "List, set and remove what owners may spend on models."
_MOST = 10**14


def list_(
    ctx: Context,
    owner: Annotated[
        str | None, Option("--owner", metavar="NAME", help="The one that holds for this owner.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List the budgets, with what has been spent of each.

    The --json document has budgets, each with owner, is_default, cost, tokens, per, spent_cost, spent_tokens
    and resets_at. That of `set` or `remove` has what now holds for the owner.
    """
    cli = Invocation(ctx, store, as_json)
    return _show(cli, cli.do(lambda runtime: _all(runtime) if owner is None else _of(runtime, owner)))


def set_(
    ctx: Context,
    per: Annotated[Literal["day", "month", "ever"], Option("--per", help="Days and months are of UTC.")],
    owner: OwnerArgument = None,
    cost: Annotated[float | None, Option("--cost", metavar="DOLLARS", help="Limit on cost.")] = None,
    tokens: Annotated[
        int | None, Option("--tokens", min=1, max=_MOST, metavar="N", help="Limit on tokens.")
    ] = None,
    is_default: Default = False,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Give an owner a budget, in place of the one that they had."""
    if (cost is None and tokens is None) or not (cost is None or 0 < cost <= _MOST):
        raise UsageError("Give --cost, --tokens or both, as numbers above 0.")
    cli, limits = Invocation(ctx, store, as_json, create=True), Limits(cost=cost, tokens=tokens)
    if not owner_choice.confirm(cli.terminal, owner, is_default, "set the default budget", yes):
        return 1
    cli.mention_a_new_store()
    cli.do(lambda runtime: runtime.set_budget(owner, limits, per=None if per == "ever" else per))
    return _show(cli, cli.do(lambda runtime: _of(runtime, owner)))


def remove(
    ctx: Context,
    owner: OwnerArgument = None,
    is_default: Default = False,
    yes: Yes = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Remove an owner's own budget, so that the default holds for them."""
    cli = Invocation(ctx, store, as_json)
    if not owner_choice.confirm(cli.terminal, owner, is_default, "remove the default budget", yes):
        return 1
    if all(budget.owner != owner for budget in cli.do(Runtime.budgets)):
        missing = "There is no default budget" if is_default else f"{owner!r} has no budget of their own"
        raise NotFound(f"{missing}. List them with: {cli.hints.command('budgets')}")
    cli.do(lambda runtime: runtime.set_budget(owner, None))
    return _show(
        cli, cli.do(lambda runtime: _of(runtime, owner)), "It is removed, and no other budget holds."
    )


COMMANDS = (list_, set_, remove)


async def _all(runtime: Runtime) -> list[dict[str, Any]]:
    return [row for budget in await runtime.budgets() for row in await _of(runtime, budget.owner)]


async def _of(runtime: Runtime, owner: str | None) -> list[dict[str, Any]]:
    if owner is None:
        return [budget_fields(budget, None) for budget in await runtime.budgets() if budget.owner is None]
    return [budget_fields(budget, owner)] if (budget := await runtime.budget(owner)) else []


def _show(cli: Invocation, rows: list[dict[str, Any]], if_none: str = "No budget holds.") -> int:
    if cli.terminal.wants_json:
        cli.terminal.document(budgets=rows)
    elif rows:
        tables.show(cli.terminal.out, [["OWNER", "BUDGET", "SPENT", "RESETS"], *map(_cells, rows)])
    else:
        cli.terminal.err.line(if_none)
    return 0


def _cells(row: dict[str, Any]) -> list[str]:
    def amounts(cost: float, tokens: int) -> str:
        dollars = [f"${cost:,.10f}".rstrip("0").rstrip(".")] if row["cost"] else []
        return " and ".join([*dollars, *([f"{tokens:,} tokens"] if row["tokens"] else [])])

    allowed = amounts(row["cost"], row["tokens"]) + (f" a {row['per']}" if row["per"] else " in all")
    if row["owner"] is None:
        return [owner_choice.EVERYONE, allowed, "-", "-"]
    return [
        row["owner"],
        f"{allowed}, by default" if row["is_default"] else allowed,
        amounts(round(row["spent_cost"], 6), row["spent_tokens"]),
        escaping.local_time(row["resets_at"], "%Y-%m-%d %H:%M %Z") if row["resets_at"] else "never",
    ]
