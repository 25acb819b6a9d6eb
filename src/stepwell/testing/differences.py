"""The differences that `replay` finds, and how they are shown."""

import difflib
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from stepwell.errors import UsageError
from stepwell.kernel.format.config import Profile, Team
from stepwell.kernel.format.values import Json

Kind = Literal[
    "instructions",
    "tools",
    "settings",
    "model",
    "limits",
    "output",
    "stream_rules",
    "call",
    "reason",
    "arguments",
    "effect",
    "recovery",
    "ending",
    "team",
    "workflow",
    "milestones",
]
Part = tuple[Kind, str, str, str]
"""One thing to compare: its kind, its subject, what it was and what it is now."""
MAX_SHOWN_DIFFERENCES = 20
_CHILD_MODES = {False: "its parent waits for it", True: "it works in the background"}


@dataclass(frozen=True)
class Difference:
    """One place where the agent now departs from the recording.

    The kinds `instructions`, `tools`, `settings`, `model`, `limits`, `output`, `stream_rules`, `team`,
    `workflow` and `milestones` name the part of the agent that differs. `call` is whether a call runs,
    waits, is denied or is invalid, and who must approve it. `reason` is only the words that say why.
    `arguments` is what they validate to, `effect` is a call's effect or `untrusted` flag, and `recovery` is
    what follows an unknown outcome. `ending` is whether a limit, a missing fallback, unfit input or a
    failure to load the agent ends the run.
    """

    kind: Kind
    thread: str
    run_id: str
    step: int
    """The step within the run, counted from 1. It is 0 in a workflow or a tool node, which have no model."""
    subject: str
    before: str
    after: str
    agent: str = ""

    def __str__(self) -> str:
        if "\n" in self.before + self.after:
            diff = difflib.unified_diff(self.before.splitlines(), self.after.splitlines(), lineterm="")
            lines = [line for line in list(diff)[2:] if not line.startswith("@@")]
        else:
            lines = [f"before: {self.before}", f"now:    {self.after}"]
        lines = lines or [f"before: {self.before!r}", f"now:    {self.after!r}"]  # Only line ends differ.
        step, by = f"at step {self.step} of" if self.step else "in", f" by {self.agent}" if self.agent else ""
        where = f"[{self.kind}] {self.subject}, {step} run {self.run_id}{by} in {self.thread!r}"
        return "\n".join([where, *(f"    {line}" for line in lines)])


@dataclass(frozen=True)
class ReplayReport:
    """What `replay` found."""

    differences: tuple[Difference, ...]
    steps: int
    """How many recorded model turns were replayed."""

    def assert_same(self, *, ignore: Collection[Kind] = ()) -> None:
        """Raise `AssertionError`, showing the differences, unless each is of a kind to ignore."""
        __tracebackhide__ = True
        kinds = {ignore} if isinstance(ignore, str) else set(ignore)
        if unknown := sorted(kinds - set(get_args(Kind))):
            raise UsageError(f"{unknown[0]!r} is not a kind of difference. Use: {', '.join(get_args(Kind))}.")
        if found := tuple(difference for difference in self.differences if difference.kind not in kinds):
            remedy = "If that is intended, export the thread anew, or pass its kind in `ignore`."
            raise AssertionError(f"{ReplayReport(found, self.steps)}\n{remedy}")

    def __str__(self) -> str:
        if not self.differences:
            return f"No difference in {self.steps} step{'' if self.steps == 1 else 's'}."
        shown = [str(difference) for difference in self.differences[:MAX_SHOWN_DIFFERENCES]]
        if hidden := len(self.differences) - len(shown):
            shown.append(f"And {hidden} more.")
        return "\n".join(["The agent now differs from the recording.", *shown])


def as_json(value: Json, indent: int | None = None) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False, sort_keys=True, indent=indent)


def of_named(kind: Kind, label: str, old: Mapping[str, Json], new: Mapping[str, Json]) -> Iterator[Part]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            was, now = (as_json(side[name], 2) if name in side else "" for side in (old, new))
            yield kind, f"{label} {name}", was, now


def of_profiles(before: Profile, after: Profile) -> Iterator[Part]:
    """Yield the parts of a configuration to compare, each as it was and as it is now."""
    yield "instructions", "the instructions", before.instructions or "", after.instructions or ""
    old, new = (
        {tool.name: tool for tool in (*(x.tools or ()), *(x.searchable or ()))} for x in (before, after)
    )
    yield from of_named("tools", "the schema of", old, new)
    # A tool that was added or removed has been shown already.
    kept = old.keys() & new.keys()
    hidden, hidden_now = (
        [tool.name for tool in x.searchable or () if tool.name in kept] for x in (before, after)
    )
    yield (
        "tools",
        "the tools that are searched for",
        ", ".join(hidden) or "none",
        ", ".join(hidden_now) or "none",
    )
    theirs, theirs_now = ({str(tool.name): tool for tool in x.provider_tools or ()} for x in (before, after))
    yield from of_named("tools", "the provider's tool", theirs, theirs_now)
    # Compare values and not JSON, because a stored 1 is read back as 1.0.
    if before.settings != after.settings:
        yield "settings", "the model's settings", as_json(before.settings), as_json(after.settings)
    yield "model", "the models", ", ".join(before.models or ()), ", ".join(after.models or ())
    if (before.output_schema or {}) != (after.output_schema or {}):
        was, now = (as_json(x.output_schema, 2) if x.output_schema else "text" for x in (before, after))
        yield "output", "the output type", was, now
    elif before.models == after.models:
        was, now = (", ".join(x.native_output or ()) or "none" for x in (before, after))
        yield "output", "the models with native output", was, now
    if before.limits != after.limits:
        yield "limits", "the limits", as_json(before.limits), as_json(after.limits)
    members, members_now = ((x.team or Team()).members for x in (before, after))
    # A child that was added or removed already shows as a difference in the tools or nodes.
    for name in sorted(members.keys() & members_now.keys()):
        was, now = (_CHILD_MODES[side[name].background] for side in (members, members_now))
        yield "team", f"the child {name}", was, now
    phases, phases_now = ({phase.id: phase for phase in x.phases or ()} for x in (before, after))
    yield from of_named("milestones", "the milestone", phases, phases_now)
    if phases.keys() == phases_now.keys():
        yield "milestones", "the order of the milestones", ", ".join(phases), ", ".join(phases_now)
