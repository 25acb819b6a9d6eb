"""A workflow as data. A call of a sub-agent is a workflow of one node."""

from collections.abc import Iterator
from typing import Literal

from stepwell.kernel.format.values import Json, Value

NodeKind = Literal["agent", "tool", "reduce", "map", "branch", "loop", "best_of", "ask", "event"]
Ending = Literal["completed", "failed", "skipped", "cancelled"]
ASK_TOOL = "ask_a_person"
PLAN_TOOL = "run_workflow"
INPUT = "input"
"""The name by which a node binds to its workflow's input."""
RESULT = "result"
"""The parameter by which an undo takes its node's result."""
GATE_SUFFIX = "-gate"
"""An agent node's thread id plus this suffix names the tool run that starts the agent if rules allow it."""
FROM_PARENT = "your parent"
MAX_NODES = 1000
MAX_REPEATS = 1000
MAX_MAP_ITEMS = 100_000
MAX_VALUE_BYTES = 8_000_000


class Step(Value, frozen=True):
    """One piece of work: an agent or a tool by name, and its input, which may hold bindings."""

    target: str
    input: Json = None


class Undo(Value, frozen=True):
    """The tool that takes back what a node, or one of its items, has done."""

    tool: str
    takes: tuple[str, ...] | None = None
    """The names of its parameters, once the graph is laid out. None gives it all of the node's inputs."""


class Node(Value, frozen=True):
    id: str
    kind: NodeKind
    target: str = ""
    """For an `event`, its name."""
    input: Json = None
    after: tuple[str, ...] = ()
    """Nodes to wait for, beside those that it binds to."""
    partial: bool = False
    """It starts even if some of those did not complete."""
    over: Json = None
    """A map's list, what a branch chooses by, or the first `last` of a loop."""
    cases: dict[str, Step] = {}
    until: Json = None
    times: int = 0
    judge: str = ""
    timeout_seconds: float | None = None
    undo: Undo | None = None

    def steps(self) -> Iterator[Step]:
        if self.kind == "ask":
            yield Step(ASK_TOOL, {"question": self.input})
        elif self.target and self.kind != "event":
            yield Step(self.target, self.input)
        yield from self.cases.values()

    @property
    def templates(self) -> list[Json]:
        return [self.input, self.over, self.until, *(case.input for case in self.cases.values())]


class NodeOutcome(Value, frozen=True):
    """How a node ended, or how one of its children did, such as an item of a map."""

    status: Ending
    output: Json = None
    exports: dict[str, Json] = {}
    error: str | None = None
    unknown: bool = False
    """It did not complete, but what it was to do may have been done. Nothing may take it for a failure."""

    def summary(self) -> dict[str, Json]:
        said = {"output": self.output} if self.status == "completed" else {"error": self.error}
        return {"status": "unknown" if self.unknown else self.status, **said}
