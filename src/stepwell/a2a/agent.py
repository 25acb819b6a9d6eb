"""A remote agent as a member of a team. It is a workflow whose steps send a task and follow it."""

import math
from typing import Any

from stepwell.a2a.delegation import Delegation, Headers
from stepwell.a2a.http import check_url, checked_headers
from stepwell.a2a.results import read_remote_file
from stepwell.api.functions.introspection import takes
from stepwell.api.tool import Tool
from stepwell.errors import UsageError
from stepwell.kernel.format.model import TOOL_NAME
from stepwell.runtime.agent import Workflow

MAX_STEPS = 1000
"""This is the most that a loop may have."""


class RemoteAgent(Workflow[Any]):
    """An agent that is served over A2A. It goes in `subagents` or `background_agents`, or in a workflow.

    It speaks JSON-RPC or HTTP+JSON, and follows no redirect. A file that comes as bytes is stored, and the
    model opens it with `read_remote_file`, which a `default_rule` must allow. That does not work in a fork.
    A file that comes as an address is never fetched.

    It is a workflow whose steps call the tool `a2a_NAME`, which inherited tool hooks see. It counts three
    towards `Limits(nodes=...)`, and one more for each answer, each restart and each three sleeps. If the
    server cannot be read for `stay_seconds` and six sleeps, a person is asked whether to go on waiting.

    Args:
        url: The address under which its card is, at `/.well-known/agent-card.json`.
        name: What the model, rules and pending items call it.
        description: What the model is told of it. Nothing is taken from its card.
        headers: Sent with each request, and never stored. A function of the context may give them.
        input_type: If it is given, the task is sent as a data part of this type, and not as text.
        stay_seconds: How long a process stays with the task after each message to it.
        poll_seconds: After that the run sleeps, for at least this long between looks at the task.
        untrusted: Once it has answered, the calls of the agent above it need approval, unless they are reads.
    """

    is_remote = True
    tools_for_parent = (read_remote_file,)

    def __init__(
        self,
        url: str,
        *,
        name: str,
        description: str = "",
        headers: Headers | None = None,
        input_type: Any = None,
        stay_seconds: float = 300,
        poll_seconds: float = 90,
        untrusted: bool = False,
    ) -> None:
        check_url(url)
        if not (isinstance(name, str) and TOOL_NAME.fullmatch(name)):
            raise UsageError(
                f"A remote agent needs a short `name` of letters, digits, `_` and `-`: {name!r}."
            )
        if not callable(headers):
            headers = checked_headers({} if headers is None else headers)
        elif not takes(headers, 1):
            raise UsageError("As a function, `headers` must take the context: `lambda ctx: ...`.")
        for label, seconds in (("stay_seconds", stay_seconds), ("poll_seconds", poll_seconds)):
            if type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
                raise UsageError(f"{label}={seconds!r} must be a number of seconds, 0 or more.")
        delegation = Delegation(url, headers, stay_seconds, poll_seconds)
        super().__init__(
            name,
            description=description,
            input_type=input_type,
            capabilities=[delegation],
            on_finished=delegation.cancel,
        )
        step = Tool(
            delegation.step, name=f"a2a_{name}"[:64], reconcile=delegation.reconcile, untrusted=untrusted
        )
        sent = self.tool(step, {"task": self.input}, name="send")
        followed = self.loop(
            step,
            lambda last: {"task": self.input, "last": last},
            times=MAX_STEPS,
            start=sent,
            until=lambda last: last["is_done"],
            name="follow",
        )
        self.returns(followed["result"])
