"""Plays the text files in `scenarios/`.

A line that starts with `>` is an input, written in Python. Under it stand the records (`+`) and the
actions (`!`) that follow, or the error (`x`). `restart` builds a new kernel from the journal's JSON,
and `time N` sets the clock. After a deliberate change, run with STEPWELL_REWRITE=1 and read the diff.
"""

import os
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

import stepwell
from stepwell.kernel import (
    Action,
    Config,
    Fault,
    IllegalInput,
    Input,
    Kernel,
    Message,
    ModelFault,
    ModelReply,
    Record,
    ToolCall,
    ToolSchema,
    ToolSpec,
    actions,
    decode,
    encode,
    inputs,
)
from stepwell.kernel.core.state import State
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.format.config import Member, Phase, Profile, Team
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.trees import Budget, BudgetRequest, Lineage
from stepwell.kernel.format.versions import FileChange
from stepwell.testing import call

SCENARIOS = sorted((Path(__file__).parent / "scenarios").glob("*.txt"))
HIDDEN = {"at", "states", "digest", "fingerprints", "terms", "usage", "thread", "root", "agent", "text_seqs"}


def show(value):
    if isinstance(value, Message):
        return f"{value.role}{show(value.parts)}"
    if isinstance(value, stepwell.RunResult):
        return f"{value.status}({value.text!r})"
    if isinstance(value, stepwell.Pending):
        return f"{value.kind}({value.id}, {value.tool}{value.arguments}, {value.reason!r})"
    if isinstance(value, actions.RequestModel):
        return f"RequestModel({value.id}, {value.model}, {len(value.request.messages)} turns)"
    if isinstance(value, actions.CompactMemory):
        return f"CompactMemory({value.id}, {value.model}, {len(value.span)} turns)"
    if isinstance(value, actions.Spawn):
        return f"{value.thread}:{value.request.agent_id}({value.request.input!r})"
    if isinstance(value, Budget):
        return f"{value.steps} steps"
    if isinstance(value, actions.Candidate):
        return f"{value.call_id}:{value.tool}{value.arguments}"
    if isinstance(value, actions.Invocation):
        verb = "reconcile " if value.reconcile else ""
        extras = "".join(f" {show(extra)}" for extra in (value.answers, value.approved) if extra)
        return f"{value.id}:{verb}{value.call.tool}{value.call.expected} key={value.idempotency_key}{extras}"
    if isinstance(value, Profile):
        return "[" + ", ".join(msgspec.to_builtins(value)) + "]"
    if isinstance(value, msgspec.Struct):
        names = [name for name in msgspec.to_builtins(value) if name in value.__struct_fields__]
        fields = [f"{name}={show(getattr(value, name))}" for name in names if name not in HIDDEN]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(show, value))}]"
    return repr(value.value if hasattr(value, "value") else value)


class Player:
    def __init__(self):
        self.kernel, self.journal, self.latest, self.now = Kernel(), [], {}, 0.0
        self.words = {
            **vars(stepwell),
            **vars(inputs),
            "Fault": Fault,
            "ModelFault": ModelFault,
            "ToolCall": ToolCall,
            "call": call,
            "spec": lambda name, effect="write", **options: ToolSpec(ToolSchema(name), effect, **options),
            "ask": lambda reason="Ask.": {"matches": (inputs.Match("ask", reason),)},
            "deny": lambda reason="No.": {"matches": (inputs.Match("deny", reason),)},
            "opened": lambda **options: inputs.Opened("t", "n", **options),
            "request": lambda run_id, text=(), **fields: inputs.Requested(
                run_id, stepwell.RunRequest(None, text, **fields)
            ),
            "loaded": self.loaded,
            "checked": self.checked,
            "hooked": lambda **said: inputs.HooksReturned(self.latest[actions.CallHooks].id, **said),
            "settled": lambda **said: inputs.FilesSettled(self.latest[actions.SettleFiles].id, **said),
            "FileChange": FileChange,
            "Budget": Budget,
            "Phase": Phase,
            "BudgetRequest": BudgetRequest,
            "Lineage": Lineage,
            "siblings_call": UnknownOutcome("s-c1", "pay", "write", ("other",), "s-c1", thread="s"),
            "Member": Member,
            "Team": Team,
            "leader": lambda name, **limits: {"team": Team({name: Member()}, stepwell.Limits(**limits))},
            "report": self.report,
            "reply": self.reply,
        }

    def loaded(self, *tools, **config):
        return inputs.AgentLoaded(self.latest[actions.LoadAgent].id, Config(model="m", tools=tools, **config))

    def checked(self, **differences):
        """Each call is valid as written and matches no rule, unless told otherwise: `c1=ask()`."""
        action = self.latest[actions.CheckCalls]
        findings = [
            replace(inputs.Finding(c.call_id, c.arguments), **differences.get(c.call_id[2:], {}))
            for c in action.calls
        ]
        return inputs.CallsChecked(action.id, tuple(findings))

    def reply(self, *parts, finish="complete"):
        reply = ModelReply(Message.assistant(*parts), Usage(10, 5), finish)
        return inputs.ModelReturned(self.latest[actions.RequestModel].id, reply)

    def report(self, thread, status, steps, **said):
        run_id = Family.of(self.kernel.state.run).children[thread].child.run_id
        return inputs.ChildReported(inputs.Report(thread, run_id, NodeOutcome(status, **said), Budget(steps)))

    def restored(self):
        return Kernel.restore(decode(line, Record) for line in self.journal)

    def play(self, line):
        if line == "restart":
            self.kernel = self.restored()
        elif line.startswith("time "):
            self.now = float(line.split()[1])
        elif line.startswith("> "):
            yield from self.feed(replace(eval(line[2:], self.words), at=self.now))

    def feed(self, event):
        assert decode(encode(event), Input) == event
        before = encode(self.kernel.state)
        try:
            records, wanted = self.kernel.feed(event)
        except IllegalInput as error:
            assert encode(self.kernel.state) == before
            yield f"  x {error}"
            return
        for record in records:
            assert decode(encode(record), Record) == record
            self.journal.append(encode(record))
            yield f"  + {show(record)}" + "".join(f" -> {state.contract_name}" for state in record.states)
        for action in wanted:
            assert decode(encode(action), Action) == action
            self.latest[type(action)] = action
            yield f"  ! {show(action)}"
        assert self.restored().state == self.kernel.state
        assert decode(encode(self.kernel.state), State) == self.kernel.state


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(path):
    expected, player, lines = path.read_text("utf-8"), Player(), []
    for line in expected.splitlines():
        if not line.startswith("  "):
            lines += [line, *player.play(line)]
    actual = "\n".join(lines) + "\n"
    if os.environ.get("STEPWELL_REWRITE"):
        path.write_text(expected := actual, "utf-8")
    assert actual == expected
