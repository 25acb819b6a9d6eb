"""The ways in which a request fails, told apart by what they prove."""

from stepwell.errors import StepwellError


class MCPFailure(StepwellError):
    """A server failed. If that was in a call, nothing proves that the call had no effect."""


class NotSent(MCPFailure):
    """The request never reached a tool, and may do so another time."""

    def __init__(self, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class Refused(MCPFailure):
    """The request never reached a tool, and sending it again would change nothing."""


class InvalidParameters(MCPFailure):
    """The official SDKs also answer so when a tool fails in certain ways, so it may have acted."""
