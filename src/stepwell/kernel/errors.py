"""The errors that the kernel raises. The others are in `stepwell.errors`."""


class StepwellError(Exception):
    """The base of every error that Stepwell raises on purpose."""


class UsageError(StepwellError, ValueError):
    """A call or a declaration is wrong as given. Nothing was changed."""


class AlreadyDecided(StepwellError):
    """Another decision, an expiry or a cancel came first. The message says which."""


class IllegalInput(StepwellError):
    """The kernel cannot take this input in its current state. Nothing was changed."""


class IllegalMove(StepwellError):
    """A rule tried a move that the transition table lacks. This is a bug in Stepwell."""


class RunNotCompleted(StepwellError):
    """`output` was read from a run that has none."""


class UnreadableRecord(StepwellError):
    """Stored data is damaged, or was written by a newer release."""
