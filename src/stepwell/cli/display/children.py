"""What the records of children, nodes and milestones say, for the timeline and the live view."""

from collections import Counter
from collections.abc import Iterator
from typing import assert_never

from stepwell.cli.display import wording
from stepwell.cli.display.escaping import as_json, count, exact, local_time
from stepwell.cli.display.terminal import STATUS_STYLES
from stepwell.cli.display.wording import Entry
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.format.graph import Node
from stepwell.kernel.format.trees import Budget, BudgetRequest

SHOWN_ITEMS = 5
"""Of the children of one node. The others are counted."""
_WANTS = {
    "model": "take a step",
    "verdict": "have a milestone judged",
    "agent": "start an agent",
    "tool": "start a tool node",
}
_VERIFIERS = {
    "function": "a function",
    "command": "a command",
    "model": "a model",
    "person": "a person",
    None: "the check for evidence",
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
    | r.DoubtsShared
    | r.DoubtsHeard
    | r.BudgetAsked
    | r.BudgetReceived
    | r.PhaseBegun
    | r.VerdictUnclear
    | r.ChoiceUnclear
    | r.MilestoneJudged
)
TeamMail = i.Signalled | i.TreeMail


class ChildLines:
    """Follows one thread's records, and knows the children that are at work by name."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.counted: set[str] = set()
        """The threads of those beyond a node's first few."""
        self._begun: Counter[str] = Counter()

    def hides(self, record: r.Record) -> bool:
        """Whether it is only about children that are counted. Give it every record, in order."""
        match record:
            case r.NodeStarted():
                del self._begun[record.node]
            case r.ItemFailed():
                return self._is_extra(record.node)
            case r.ChildrenSpawned():
                for child in record.children:
                    is_item = child.index or child.thread.endswith(f"-{child.node}-0")
                    self.names[child.thread] = exact(child.target) + (f"[{child.index}]" if is_item else "")
                    self.counted.discard(child.thread)  # It may be running again.
                    if self._is_extra(child.node):
                        self.counted.add(child.thread)
                return record.children[0].thread in self.counted
            case r.ChildEnded():
                return record.report.thread in self.counted
            case r.ChildAsked() | r.BudgetGranted():
                return record.thread in self.counted
        return False

    def _is_extra(self, node: str) -> bool:
        self._begun[node] += 1
        return self._begun[node] > SHOWN_ITEMS

    def name(self, thread: str) -> str:
        return self.names.get(thread) or f"thread {exact(thread)}"

    def describe(self, record: TeamRecord) -> Iterator[Entry]:
        match record:
            case r.InputAccepted():
                changed = "" if record.value is None else f" as {as_json(record.value)}"
                yield Entry("input", f"accepted{changed}", "dim")
            case r.HandedOver():
                yield Entry("handoff", f"{exact(record.agent)} takes over the thread", "magenta")
            case r.WorkflowBegun():
                yield Entry("workflow", f"begun; its result will be {as_json(record.result)}", "magenta")
            case r.ErrandBegun():
                yield Entry("errand", f"one call of {exact(record.tool)}, with no model", "magenta")
            case r.NodesAdded():
                where = ", in the background" if record.background else ""
                for node in record.nodes:
                    yield Entry("node", f"{exact(node.id)} added{where}: {job(node)}", "magenta")
                for name, items in record.reopened.items():
                    which = f" for {count(len(items), 'item')}" if items and len(items) > 1 else ""
                    yield Entry("node", f"{exact(name)} will run again{which}{where}", "magenta")
                for name, why in record.cautions.items():
                    yield Entry("node", f"{exact(name)} will ask before it acts: {why}", "yellow")
            case r.NodeStarted():
                until = f", and waits until {local_time(record.deadline)}" if record.deadline else ""
                yield Entry("node", f"{exact(record.node)} started{until}", "magenta")
            case r.ItemFailed():
                yield Entry("node", f"{exact(record.node)}[{record.index}] failed: {record.error}", "red")
            case r.NodeEnded():
                why = f": {record.error}" if record.error else ""
                style = STATUS_STYLES.get(record.status, "yellow")
                yield Entry("node", f"{exact(record.node)} {record.status}{why}", style)
            case r.EventReceived():
                yield Entry("signal", f"{exact(record.name)} {as_json(record.value)}", "magenta")
            case r.ChildrenSpawned(children=(first, *others)):
                who = (
                    f"{exact(first.target)} started for {len(others) + 1} items of {exact(first.node)}"
                    if others
                    else f"{self.name(first.thread)} started, on thread {exact(first.thread)}"
                )
                yield Entry("child", who, "magenta")
                if record.budget != Budget():
                    yield Entry("", f"{'each' if others else 'it'} may use {_amounts(record.budget)}", "dim")
            case r.ChildrenSpawned():
                pass
            case r.ChildEnded():
                yield from self._report(record.report)
            case r.ChildrenPreempted():
                yield Entry("stopping", f"{exact(', '.join(record.nodes))}: {record.reason}", "yellow")
            case r.ChildAsked():
                yield Entry("budget", f"{self.name(record.thread)} {_plea(record.plea)}", "dim")
            case r.BudgetGranted():
                yield Entry("budget", f"{self.name(record.thread)} gets {_amounts(record.budget)}", "dim")
            case r.DoubtsShared():
                news = _doubts([count(len(record.added), "call")] if record.added else [], record.settled)
                yield Entry("doubts", f"told to the tree: {news}", "dim")
            case r.DoubtsHeard():
                news = _doubts([exact(doubt.tool) for doubt in record.doubts], record.settled)
                yield Entry("doubts", f"from {self.name(record.source)}: {news}", "yellow")
            case r.BudgetAsked():
                yield Entry("budget", f"this run {_plea(record.plea)}", "dim")
            case r.BudgetReceived():
                yield Entry("budget", f"the parent gives {_amounts(record.budget)}", "dim")
            case r.PhaseBegun():
                yield Entry("milestone", f"{exact(record.phase)} begun", "magenta")
                yield Entry("", record.text, "dim")
            case r.VerdictUnclear():
                said = f": {record.text}" if record.text else ""
                yield Entry("verdict", f"the milestone's judge gave no clear verdict{said}", "yellow")
            case r.ChoiceUnclear():
                yield Entry("verdict", f"the judge of {exact(record.node)} made no clear choice", "yellow")
            case r.MilestoneJudged():
                verdict = f"{'passed' if record.passed else 'failed'}, says {_VERIFIERS[record.verifier]}"
                why = f": {record.reason}" if record.reason else ""
                style = "green" if record.passed else "yellow"
                yield Entry("milestone", f"{exact(record.phase)} {verdict}{why}", style)
            case _:
                assert_never(record)

    def describe_mail(self, item: TeamMail) -> Iterator[Entry]:
        match item:
            case i.Signalled():
                yield from self.describe(r.EventReceived(item.name, item.value))
            case i.ChildReported():
                yield from self._report(item.report)
            case i.ChildPleaded():
                yield from self.describe(r.ChildAsked(item.thread, item.plea))
            case i.Granted():
                yield from self.describe(r.BudgetReceived(item.budget))
            case i.Doubted():
                yield from self.describe(r.DoubtsHeard(item.run_id, item.source, item.doubts, item.settled))
            case _:
                assert_never(item)

    def _report(self, report: i.Report) -> Iterator[Entry]:
        outcome = report.outcome
        said = as_json(outcome.output) if outcome.status == "completed" else outcome.error
        text = f"{self.name(report.thread)} {outcome.status}" + (f": {said}" if said else "")
        yield Entry("child", text, STATUS_STYLES.get(outcome.status, ""))
        if report.usage.total_tokens:
            yield Entry("", wording.tokens(report.usage), "dim")
        if report.doubts:
            yield Entry("", f"with {count(len(report.doubts), 'call')} of unknown outcome", "yellow")


def job(node: Node) -> str:
    """As in "map of reader"."""
    if node.kind == "ask":
        return "a question"
    targets = exact(" or ".join(dict.fromkeys(step.target for step in node.steps())) or node.target)
    kinds = {"map": "map of", "loop": "loop of", "branch": "branch to", "best_of": f"best of {node.times} by"}
    return f"{kinds.get(node.kind, node.kind)} {targets}"


def _doubts(unknown: list[str], settled: tuple[str, ...]) -> str:
    news = [f"the outcome of {', '.join(unknown)} is unknown"] if unknown else []
    news += [f"the outcome of {count(len(settled), 'call')} is known again"] if settled else []
    return "; ".join(news)


def _plea(plea: BudgetRequest) -> str:
    return f"asks for more, to {' or '.join(_WANTS[want] for want in plea.wants)}"


def _amounts(budget: Budget) -> str:
    money, seconds = f"${budget.microdollars / 1e6:,.2f}", f"{budget.milliseconds / 1000:,.0f} s"
    nodes = f", {count(budget.nodes, 'node')}" if budget.nodes else ""
    return f"{count(budget.steps, 'step')}, {count(budget.tokens, 'token')}, {money}, {seconds}{nodes}"
