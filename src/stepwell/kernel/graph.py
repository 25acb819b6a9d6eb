"""A workflow as data. A call of a sub-agent is a workflow of one node."""

from collections.abc import Iterator
from typing import Literal

from stepwell.kernel.budget import Allowance
from stepwell.kernel.values import Json, Value

NodeKind = Literal["agent", "tool", "reduce", "map", "branch", "loop", "best_of", "ask", "event"]
Ending = Literal["completed", "failed", "skipped", "cancelled"]
ASK_TOOL = "ask_a_person"
INPUT = "input"
"""The name by which a node binds to its workflow's input."""
GATE_SUFFIX = "-gate"
"""After an agent node's thread, it names the errand that starts the agent if the rules allow."""
FROM_PARENT = "your parent"
MAX_NODES = 1000
MAX_REPEATS = 1000
MAX_MAP_ITEMS = 100_000
MAX_VALUE_BYTES = 8_000_000


class Step(Value, frozen=True):
    """One piece of work: an agent or a tool by name, and its input, which may hold bindings."""

    target: str
    input: Json = None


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

    def steps(self) -> Iterator[Step]:
        if self.kind == "ask":
            yield Step(ASK_TOOL, {"question": self.input})
        elif self.target and self.kind != "event":
            yield Step(self.target, self.input)
        yield from self.cases.values()

    @property
    def templates(self) -> list[Json]:
        return [self.input, self.over, self.until, *(case.input for case in self.cases.values())]


class Outcome(Value, frozen=True):
    """Of a node, or of one child of it, such as an item of a map."""

    status: Ending
    output: Json = None
    exports: dict[str, Json] = {}
    error: str | None = None
    unknown: bool = False
    """It did not complete, but what it was to do may have been done. Nothing may take it for a failure."""

    def summary(self) -> dict[str, Json]:
        said = {"output": self.output} if self.status == "completed" else {"error": self.error}
        return {"status": "unknown" if self.unknown else self.status, **said}


class View(Value, frozen=True):
    """The working set as one agent of a tree had it, which no other agent's export can change."""

    depth: int
    """Of that agent, from 0 at the top."""
    values: dict[str, Json]
    withheld: tuple[str, ...] = ()


class Lineage(Value, frozen=True, kw_only=True):
    """What a child is held to. Only a parent's kernel sets it."""

    root: str
    root_run_id: str = ""
    agents: tuple[str, ...] = ()
    """Those above it, from the top. Their deny and ask rules hold for it."""
    tool: str = ""
    """If set, the run has no model: it is an errand, which makes this one call."""
    depth: int = 0
    """How many levels it may have below it."""
    slots: int = 1
    """How many children it may have at work at once."""
    locked: tuple[str, ...] = ()
    """Patterns of tools that a milestone above had not unlocked when it started."""
    background: bool = False
    needs_price: bool = False
    pending_seconds: float | None = None
    working_set: dict[str, Json] = {}
    """The parent's when it started, less the keys that are `withheld` for their size."""
    withheld: tuple[str, ...] = ()
    views: tuple[View, ...] = ()
    """What the rules above it read. Empty if that is `working_set` for all of them."""
    caution: str = ""
    """Why its calls with effects must ask a person first."""
    allowance: Allowance | None = None
