"""What the verbs that start a run take, and the `RunRequest` that they make of it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from msgspec.structs import replace

from stepwell.api import uses
from stepwell.api.agent import AgentSpec
from stepwell.api.carrying import WouldChange, carried
from stepwell.api.values.json_values import to_json
from stepwell.errors import UsageError
from stepwell.kernel.format.config import Limits, Overrides
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.pending import Decision
from stepwell.kernel.format.request import Messages, OnBusy, Origin, RunMode, RunRequest
from stepwell.kernel.format.values import Json
from stepwell.runtime.inbox import InboxReceiver

RunInput = RunRequest | Message | Messages | object
"""Any other object is the typed input of an agent or workflow that has an `input_type`."""


class RunOptions(TypedDict, total=False):
    """The fields of a `RunRequest`, less those that `input` and `agent` give."""

    thread: str | None
    decisions: Sequence[Decision]
    metadata: Mapping[str, Json] | None
    owner: str | None
    limits: Limits | None
    overrides: Overrides | None
    on_busy: OnBusy
    start_at: float | datetime | None
    continue_run_id: str | None
    run_id_hint: str | None
    retry_failed: bool
    independent: bool
    messages_already_persisted: bool
    frontend_tools: Sequence[ToolSchema]
    origin: Origin
    run_mode: RunMode
    adapter: str
    parent_run_id: str | None
    parent_thread_id: str | None
    dispatch_id_hint: str | None
    dispatch_id: str | None
    session_id: str | None
    transport_request_id: str | None
    run_inbox: InboxReceiver | None


def as_request(
    input: RunInput,
    agent: AgentSpec | str | None,
    options: Mapping[str, Any],
    agents: Mapping[str, AgentSpec],
) -> RunRequest:
    fields = {"thread_id" if name == "thread" else name: value for name, value in options.items()}
    if unknown := sorted(fields.keys() - set(RunRequest.__struct_fields__)):
        raise UsageError(f"A run has no option {unknown[0]!r}. See the fields of `RunRequest`.")
    fields = {name: value for name, value in fields.items() if value is not None and value != ()}
    if agent is not None:
        fields["agent_id"] = agent if isinstance(agent, str) else agent.name
    if isinstance(input, RunRequest):
        return replace(input, **fields)
    named = agents.get(agent) if isinstance(agent, str) else agent
    likely = named or next(iter(agents.values()), None)
    if input is not None and likely and likely.takes_as_input(input):
        try:
            fields["input"] = carried(input, to_json(input), uses.of_unchecked_input(likely))
        except WouldChange as error:
            raise UsageError(f"Give the input as a dict. As it is, {error}.") from None
        except ValueError as error:
            raise UsageError(f"The input is not JSON: {error}. Give JSON, a dataclass or a model.") from None
    elif input is not None:
        fields["messages"] = input
    return RunRequest(**fields)
