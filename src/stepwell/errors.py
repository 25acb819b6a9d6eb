"""Every error that Stepwell raises on purpose. Each message gives a cause and a remedy."""

from importlib.util import find_spec

from stepwell.kernel.errors import (
    AlreadyDecided,
    RunNotCompleted,
    StepwellError,
    UnreadableRecord,
    UsageError,
)

__all__ = [
    "AlreadyDecided",
    "NotFound",
    "OwnerBusy",
    "RunNotCompleted",
    "StepwellError",
    "StoreError",
    "StoreMoved",
    "ThreadBusy",
    "ToolError",
    "UnreadableFile",
    "UnreadableRecord",
    "UsageError",
    "WorkflowBusy",
    "WrongOwner",
]


class ToolError(StepwellError):
    """Raise this in a tool to say that the call had no effect. The model sees the message."""


class UnreadableFile(ToolError):
    """`extract_text` could not read a file. It is a `ToolError`, so a call that raises it had no effect."""


class NotFound(UsageError):
    """The store has no thread, run or pending item with this id."""


class WrongOwner(UsageError):
    """The request names an owner, and the thread has another."""


class StoreMoved(UsageError):
    """The store was exported with `move`, and can only be read."""


class ThreadBusy(StepwellError):
    """The thread cannot take this now, but may later."""


class OwnerBusy(ThreadBusy):
    """The owner has as much work as their caps allow. `retry_after` is in seconds."""

    def __init__(self, message: str, retry_after: int = 5) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class WorkflowBusy(ThreadBusy):
    """The thread's workflow has not finished, and a message would run all of it again."""


class StoreError(StepwellError):
    """The store cannot be opened, read or written. If a write raises this, it may still have happened."""


def missing_extra(name: str, cause: object) -> UsageError:
    return UsageError(
        f"This needs Stepwell's `{name}` extra, which cannot be loaded ({cause}). {install_hint(name)}"
    )


def require_extra(name: str, *modules: str) -> None:
    """Raises `UsageError` if a module of this extra is not installed. No module is imported."""
    for module in modules:
        try:
            is_installed = find_spec(module) is not None
        except ImportError:  # Its parent package is missing too.
            is_installed = False
        if not is_installed:
            raise missing_extra(name, f"{module} is not installed")


def install_hint(extra: str) -> str:
    """It goes last in a message, with no full stop, so that the command can be copied as it stands."""
    from stepwell.installing import command_for

    if command := command_for(extra):
        return f"Install it with: {command}"
    return f"Install it with pip install 'PATH[{extra}]', where PATH is Stepwell's wheel or your clone of it."
