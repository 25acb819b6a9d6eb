"""The mark of a thread that has read what an outsider may have written."""

from stepwell.kernel.format.values import Value


class Untrusted(Value, frozen=True):
    sources: tuple[str, ...]
    """The tools whose results it came from."""
    mark: str
    """It changes whenever more such content comes in, which ends the grants that were given before."""
