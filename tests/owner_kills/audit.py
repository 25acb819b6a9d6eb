"""Holds the model's bill against budgets, usage against journals, and a schedule's runs against the clock."""

from collections import Counter
from dataclasses import dataclass, field

from stepwell.kernel import records as r
from tests.owner_kills import bill


@dataclass
class Audit:
    figures: Counter = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def budget(self, owner: str, allowed: float, served: int) -> None:
        """Both are numbers of calls. The owner's runs have all stopped."""
        self.figures["budgets that were met"] += 1
        self.figures["of those, passed by less than one call"] += allowed < served < allowed + 1
        self.figures["of those, not reached"] += served < allowed
        if served >= allowed + 1:
            self.problems.append(f"{owner} had a budget of {allowed} calls, and was served {served}.")

    async def usage(self, runtime, served: Counter) -> None:
        recorded = Counter()
        for thread in await runtime.threads():
            async for record in runtime.events(thread.id, follow=False):
                recorded[thread.owner] += isinstance(record, r.ModelReplied)
        reported = {row.owner: row.usage for row in await runtime.usage_by("owner")}
        for owner in sorted(recorded.keys() | reported.keys()):
            told = (usage.total_tokens, usage.cost) if (usage := reported.get(owner)) else (0, 0)
            if told != (recorded[owner] * bill.USAGE.total_tokens, recorded[owner] * bill.DOLLARS):
                self.problems.append(f"The journals of {owner} hold {recorded[owner]} calls, not {told}.")
            if recorded[owner] > served[owner]:
                self.problems.append(f"{owner} was served {served[owner]} calls, not {recorded[owner]}.")
        self.figures["calls in the journals, and in usage"] = recorded.total()

    def ticks(self, first_at: float, every: float, next_at: float, started_at: list[float]) -> None:
        due = self.figures["ticks"] = round((next_at - first_at) / every)
        self.figures["runs that they started"] = len(started_at)
        if len(started_at) != due:
            self.problems.append(f"{due} ticks started {len(started_at)} runs.")
        if early := [n for n, at in enumerate(sorted(started_at)) if at < first_at + n * every - 0.002]:
            self.problems.append(f"The runs of the ticks {early[:10]} came early.")
