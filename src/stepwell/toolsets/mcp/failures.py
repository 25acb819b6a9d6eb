"""The ways in which a request can fail, told apart by whether the tool may have run."""

from stepwell.errors import StepwellError


class MCPFailure(StepwellError):
    """A server failed. If it failed during a call, the call may still have had its effect."""


class NotSent(MCPFailure):
    """The request never reached a tool, and sending it again may work."""

    def __init__(self, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class Refused(MCPFailure):
    """The request never reached a tool, and sending it again would change nothing."""


class LoginNeeded(Refused):
    """The request never reached a tool, and it will not until a person has logged in."""


class InvalidParameters(MCPFailure):
    """The server refused the parameters.

    The tool may still have acted, because the official SDKs also give this answer for some failures inside a
    tool.
    """
