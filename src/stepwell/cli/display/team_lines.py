"""What the records of children and nodes say in the timeline."""

from collections.abc import Iterator
from typing import assert_never

from stepwell.cli.display import wording
from stepwell.cli.display.escaping import as_json, count, exact
from stepwell.cli.display.terminal import STATUS_STYLES
from stepwell.cli.display.wording import Line
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.format.trees import Budget, BudgetRequest
from stepwell.runtime.queries.tree import job
from stepwell.runtime.streams.presentation.children import Children

_WANTS = {
    "model": "take a step",
    "verdict": "have a milestone judged",
    "agent": "start an agent",
    "tool": "start a tool node",
    "call": "make a call",
}

TeamRecord = (
    r.InputAccepted
    | r.HandedOver
    | r.WorkflowBegun
    | r.ErrandBegun
    | r.NodesAdded
    | r.NodeStarted
    | r.ItemFailed
    | r.NodeEnded
    | r.EventReceived
    | r.ChildrenSpawned
    | r.ChildEnded
    | r.ChildrenPreempted
    | r.ChildAsked
    | r.BudgetGranted
    | r.UnknownOutcomesTold
    | r.UnknownOutcomesHeard
    | r.BudgetAsked
    | r.BudgetReceived
    | r.ChoiceUnclear
)
TeamMail = i.Signalled | i.TreeMail


class TeamLines:
    def __init__(self, children: Children) -> None:
        self._children = children

    def _name(self, thread: str) -> str:
        return exact(self._children.name_by_thread.get(thread) or f"thread {thread}")

    def describe(self, record: TeamRecord) -> Iterator[Line]:
        match record:
            case r.InputAccepted():
                changed = "" if record.value is None else f" as {as_json(record.value)}"
                yield Line("input", f"accepted{changed}", "dim")
            case r.HandedOver():
                yield Line("handoff", f"{exact(record.agent)} takes over the thread", "magenta")
            case r.WorkflowBegun():
                yield Line("workflow", f"begun; its result will be {as_json(record.result)}", "magenta")
            case r.ErrandBegun():
                yield Line("errand", f"one call of {exact(record.tool)}, with no model", "magenta")
            case r.NodesAdded():
                where = ", in the background" if record.background else ""
                for node in record.nodes:
                    yield Line("node", f"{exact(node.id)} added{where}: {exact(job(node))}", "magenta")
                for name, items in record.reopened.items():
                    which = f" for {count(len(items), 'item')}" if items and len(items) > 1 else ""
                    yield Line("node", f"{exact(name)} will run again{which}{where}", "magenta")
                for name, why in record.cautions.items():
                    yield Line("node", f"{exact(name)} will ask before it acts: {why}", "yellow")
            case r.NodeStarted():
                yield Line("node", wording.node(record.node, "running", None, record.deadline), "magenta")
            case r.ItemFailed():
                yield Line("node", f"{exact(record.node)}[{record.index}] failed: {record.error}", "red")
            case r.NodeEnded():
                style = STATUS_STYLES.get(record.status, "yellow")
                yield Line("node", wording.node(record.node, record.status, record.error), style)
            case r.EventReceived():
                yield Line("signal", f"{exact(record.name)} {as_json(record.value)}", "magenta")
            case r.ChildrenSpawned(children=(first, *others)):
                who = (
                    f"{exact(first.target)} started for {len(others) + 1} items of {exact(first.node)}"
                    if others
                    else f"{self._name(first.thread)} started, on thread {exact(first.thread)}"
                )
                yield Line("child", who, "magenta")
                if record.budget != Budget():
                    yield Line("", f"{'each' if others else 'it'} may use {_amounts(record.budget)}", "dim")
            case r.ChildrenSpawned():
                pass
            case r.ChildEnded():
                yield from self._report(record.report)
            case r.ChildrenPreempted():
                yield Line("stopping", f"{exact(', '.join(record.nodes))}: {record.reason}", "yellow")
            case r.ChildAsked():
                yield Line("budget", f"{self._name(record.thread)} {_budget_request(record.plea)}", "dim")
            case r.BudgetGranted():
                yield Line("budget", f"{self._name(record.thread)} gets {_amounts(record.budget)}", "dim")
            case r.UnknownOutcomesTold():
                news = _unknown_outcomes(
                    [count(len(record.added), "call")] if record.added else [], record.settled
                )
                yield Line("doubts", f"told to the tree: {news}", "dim")
            case r.UnknownOutcomesHeard():
                news = _unknown_outcomes([exact(call.tool) for call in record.doubts], record.settled)
                yield Line("doubts", f"from {self._name(record.source)}: {news}", "yellow")
            case r.BudgetAsked():
                yield Line("budget", f"this run {_budget_request(record.plea)}", "dim")
            case r.BudgetReceived():
                yield Line("budget", f"the parent gives {_amounts(record.budget)}", "dim")
            case r.ChoiceUnclear():
                yield Line("verdict", f"the judge of {exact(record.node)} made no clear choice", "yellow")
            case _:
                assert_never(record)

    def describe_mail(self, item: TeamMail) -> Iterator[Line]:
        match item:
            case i.Signalled():
                yield from self.describe(r.EventReceived(item.name, item.value))
            case i.ChildReported():
                yield from self._report(item.report)
            case i.ChildPleaded():
                yield from self.describe(r.ChildAsked(item.thread, item.plea))
            case i.Granted():
                yield from self.describe(r.BudgetReceived(item.budget))
            case i.OutcomesShared():
                yield from self.describe(
                    r.UnknownOutcomesHeard(item.run_id, item.source, item.doubts, item.settled)
                )
            case _:
                assert_never(item)

    def _report(self, report: i.Report) -> Iterator[Line]:
        outcome = report.outcome
        said = as_json(outcome.output) if outcome.status == "completed" else outcome.error
        text = f"{self._name(report.thread)} {outcome.status}" + (f": {said}" if said else "")
        yield Line("child", text, STATUS_STYLES.get(outcome.status, ""))
        if report.usage.total_tokens:
            yield Line("", wording.tokens(report.usage), "dim")
        if report.doubts:
            yield Line("", f"with {count(len(report.doubts), 'call')} of unknown outcome", "yellow")


def _unknown_outcomes(unknown: list[str], settled: tuple[str, ...]) -> str:
    news = [f"the outcome of {', '.join(unknown)} is unknown"] if unknown else []
    news += [f"the outcome of {count(len(settled), 'call')} is known again"] if settled else []
    return "; ".join(news)


def _budget_request(request: BudgetRequest) -> str:
    return f"asks for more, to {' or '.join(_WANTS[want] for want in request.wants)}"


def _amounts(budget: Budget) -> str:
    money, seconds = f"${budget.microdollars / 1e6:,.2f}", f"{budget.milliseconds / 1000:,.0f} s"
    nodes = f", {count(budget.nodes, 'node')}" if budget.nodes else ""
    return f"{count(budget.steps, 'step')}, {count(budget.tokens, 'token')}, {money}, {seconds}{nodes}"
