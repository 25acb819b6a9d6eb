"""How records refer to a workspace's files. A version is the hash that names a whole tree in the store."""

from stepwell.kernel.format.values import Value


class FileChange(Value, frozen=True):
    """Someone took the version `base`, and made `version` of it. An empty name stands for no files."""

    base: str
    version: str
    by: str = ""
    """Who that was, in words for the model, if it was not one of the thread's own calls."""


class Versions(Value, frozen=True):
    """The files of one thread."""

    current: str = ""
    source: str = ""
    """The version that was read from the source folder."""
    incoming: tuple[FileChange, ...] = ()
    """Changes that were made to an older version than `current`, and have yet to be merged into it."""
    origin: str = ""
    """The nonce of the thread that read the source. Its forks share the record of what was applied."""
    tree: str = ""
    """The nonce of the top thread. The threads of one tree share their folders in the cache."""

    @property
    def names(self) -> list[str]:
        pending = (name for change in self.incoming for name in (change.base, change.version))
        return sorted({self.current, self.source, *pending} - {""})
