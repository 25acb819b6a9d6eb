"""What to tell a person whose run has met its owner's budget."""

from stepwell.cli.display import escaping
from stepwell.cli.invocation import Invocation
from stepwell.runtime.edge import EdgeRuntime


async def suggest(cli: Invocation, runtime: EdgeRuntime, thread: str) -> None:
    """Suggest a budget with room, unless the owner has one by now. It is theirs alone, never the default."""
    owner = (await runtime.queries.thread(thread)).info.owner
    if owner is None or (budget := await runtime.budget(owner)) is None:
        return
    cost, tokens = _raised(budget.cost, budget.spent_cost), _raised(budget.tokens, budget.spent_tokens)
    if (cost, tokens) != (budget.cost, budget.tokens):
        command = cli.hints.command("budgets set", owner, cost=cost, tokens=tokens, per=budget.per or "ever")
        wait = (
            f"Wait until {escaping.local_time(budget.resets_at)}, or raise" if budget.resets_at else "Raise"
        )
        cli.terminal.suggest(f"{wait} the budget with:", command)


def _raised(limit: float | None, spent: float) -> float | None:
    return round(2 * spent, 10) if limit and spent >= limit else limit
