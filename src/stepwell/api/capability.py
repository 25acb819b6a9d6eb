"""The base class that users extend. `docs/guides/capabilities.md` explains it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from stepwell.api.capability_state import States
from stepwell.api.context import Context
from stepwell.api.rules import Rule
from stepwell.api.stream_rules import StreamRule
from stepwell.kernel.format.messages import Message, ToolResult
from stepwell.kernel.format.model import ModelRequest
from stepwell.kernel.format.results import Error, Success
from stepwell.kernel.format.values import Json

T = TypeVar("T")
Inherit = Literal["tool_hooks", "all", "none"]


@dataclass(frozen=True)
class Stop:
    """A hook returns this to end the run. The run fails with the reason `stopped` and this message."""

    message: str


@dataclass(frozen=True)
class Ask:
    """A hook returns this to have a person decide whether what it was shown may go on.

    The item has `asked_by="hook"`, and its `about` says whether it is for an input, a result or the
    answer. Only a call can be edited. A function's error, or a result of `reconcile`, cannot wait for a
    person, so it is withheld.
    """

    reason: str


@dataclass(frozen=True)
class Rewrite:
    """A hook returns this to replace what it was shown: a text, a call's arguments, a result or the
    answer."""

    value: Any


Returns: TypeAlias = T | Stop | Awaitable[T | Stop | None] | None
"""A hook may be sync or async. If it returns None, the run goes on as it would have."""


class Capability:
    """Brings instructions, tools and rules to an agent, hooks its runs, and keeps state in the thread.

    Override only what you need. Methods that are decorated with `@tool` become tools of the agent.

    Hooks get the agent's `ctx.deps`, also in a child, and their time counts towards `Limits.seconds`.
    After a `Rewrite`, later capabilities see the new value. After a `Success`, an `Error`, an objection
    or a `Stop`, they are not called. If a run that a hook failed is continued, the hook is first shown
    what it had not passed.
    """

    name: str = ""
    """Its state is stored under this name. The default is the name of its class."""
    instructions: Any = ""
    """Text that is added to the agent's instructions, or a method that takes the context and returns it."""
    tools: Any = ()
    """A list of tools and toolsets, or a method that takes the context and returns one."""
    rules: Sequence[Rule] = ()
    stream_rules: Sequence[StreamRule] = ()
    inherit: Inherit = "tool_hooks"
    """Which parts of it the agent's sub-agents get. Its `rules` always hold for them."""
    timeout: float = 60
    """How many seconds one call of a hook may take."""
    _files: Any = None
    """The settings of a workspace. Of those in effect for a run, only the nearest applies."""
    _redact: Any = None
    """A function that takes out of a text what must not be stored, logged or sent to a model."""
    _reads_files = False
    """`on_input` gets the text of each file too. If it replaces that, the text takes the file's place."""

    def state(self, ctx: Context[Any]) -> MutableMapping[str, Any]:
        """Its JSON values in this thread. Changes are stored with the result of the hook or the tool.

        Rules, the `instructions` and `tools` methods and `on_finished` may read it, but not change it. A
        fork takes a copy. A workflow's tool nodes share it, and may run at once, so a counter cannot
        limit them.
        """
        if ctx._states is None:  # The context is a test's own.
            ctx._states = States({}, None)
        return ctx._states.of(self, self.name or type(self).__name__)

    def on_input(self, ctx: Context[Any], input: Any) -> Returns[Any]:
        """Gets each text that a user sends, or a workflow's input. It may return a replacement.

        The journal still holds the message as it was sent. Files, and answers to a tool's questions, do
        not come here.
        """
        return None

    def before_model(self, ctx: Context[Any], request: ModelRequest) -> Returns[str]:
        """Comes before each turn of the model. It may return a notice, which the model reads in that turn."""
        return None

    def after_model(self, ctx: Context[Any], reply: Message) -> Returns[str]:
        """Comes before the reply's calls start. It may return a notice for the model's next turn."""
        return None

    def before_tool(
        self, ctx: Context[Any], arguments: dict[str, Json]
    ) -> Returns[Success | Error | Ask | Rewrite]:
        """Comes after rules and approval. If it returns a result, the tool `ctx.tool` is not run."""
        return None

    async def around_tool(
        self, ctx: Context[Any], arguments: dict[str, Json], call: Callable[..., Awaitable[Any]]
    ) -> Any:
        """Wraps each attempt of a tool's function, and may change its result before that is stored.

        Await `call()` at most once. Without that, the tool does not run. `arguments` is a copy. The tool's
        `timeout` includes the wrapper, which also runs around `reconcile`, with `ctx.reconciling` set. If the
        wrapper fails after the tool succeeded, the model is told that the result was withheld.

        `call(redact=function)` passes each text that the tool gives through a sync function before it is
        stored. If that would change a file or an image's address, or if it raises, the result is withheld.
        """
        return await call()

    def on_result(
        self, ctx: Context[Any], arguments: dict[str, Json], result: Any
    ) -> Returns[Error | Ask | Rewrite]:
        """Gets a call's result, or its error's text, before the model can. An `Error` withholds it."""
        return None

    def after_tool(self, ctx: Context[Any], arguments: dict[str, Json], result: ToolResult) -> Returns[str]:
        """Gets the result of each call, as the model will read it. It may return a notice for the model."""
        return None

    def on_answer(self, ctx: Context[Any], answer: Any) -> Returns[str | Ask | Rewrite]:
        """Gets the answer before it is accepted. If it returns an objection, the model tries again."""
        return None


class Toolset(Capability, ABC):
    """A capability whose tools are known only by asking for them. It may also go in an agent's `tools`."""

    @abstractmethod
    async def tools(self) -> Sequence[Callable[..., Any]]:
        """Return the tools. This is called whenever a run starts or resumes, on that run's event loop."""
