"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.mail import BaseInput
from stepwell.kernel.format.messages import File, Message, ToolResult
from stepwell.kernel.format.model import ModelRequest, Usage
from stepwell.kernel.format.results import Error, StateChange, Success
from stepwell.kernel.format.run_result import Output, Reason
from stepwell.kernel.format.values import Json, Tagged, Value


class HookedCall(Value, frozen=True):
    id: str
    tool: str
    arguments: dict[str, Json]
    result: ToolResult | None = None


class Headroom(Value, frozen=True):
    """What is left of a limit on tokens or cost. Once the hooks have spent it, they may ask no model."""

    reason: Reason
    left: float
    error: str


class CallHooks(Tagged, frozen=True, tag="call_hooks"):
    """Call this hook of each capability that has it, in order. Answer with `HooksReturned`."""

    id: str
    hook: Hook
    inputs: tuple[Json, ...] = ()
    stored: dict[str, int] = {}
    """The size of each long text by its ref. An input, or a result, may be the preview of one."""
    files: tuple[File, ...] = ()
    """For `on_input`: the files that came with the texts."""
    passed: tuple[str, ...] = ()
    """The capabilities that have had their say on this already, and are not asked again."""
    request: ModelRequest | None = None
    reply: Message | None = None
    call: HookedCall | None = None
    answer: Output | None = None
    headroom: tuple[Headroom, ...] = ()


class HooksReturned(BaseInput, frozen=True, tag="hooks_returned"):
    """Answers `CallHooks` with what the hooks decided."""

    action_id: str
    changes: dict[str, StateChange] = {}
    notices: tuple[tuple[str, str], ...] = ()
    """Notices for the model, each as the capability's name and a text."""
    inputs: tuple[Json, ...] = ()
    """For `on_input`: each of them as the model is to get it."""
    file_texts: tuple[str | None, ...] = ()
    """For `on_input`: the text that takes the place of each file, or None if it stays."""
    result: Success | Error | None = None
    """For `before_tool`: the call's result, so that its tool is not run. For `on_result`: a new one."""
    rewrite: Output | None = None
    """For `before_tool`: other arguments. For `on_answer`: another answer."""
    question: str | None = None
    """Why a person must decide whether this may go on."""
    passed: tuple[str, ...] = ()
    """Every capability that has had its say by now."""
    by_model: dict[str, Usage] = {}
    """What the hooks spent on models, even if one then failed."""
    objection: str | None = None
    """For `on_answer`: why it does not stand."""
    stop: str | None = None
    """Why the run is to end."""
    level: int = 0
    """With `stop` or `error`: how many agents above the run's own the capability was given to."""
    stored: dict[str, int] = {}
    """For `on_input`: the size of each long replacement that the driver has stored, by its ref."""
    replaced: tuple[str, ...] = ()
    """For `on_input`: the refs of the long messages that the model must no longer be able to read."""
    error: str | None = None
    """A hook raised or timed out. Then nothing else here counts."""
    reason: Reason = Reason.AGENT_ERROR
    """With `error`: why the run ends."""
