"""The records that this feature writes. `FilesChanged` is the loop's, since it goes with a call's result."""

from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.versions import Versions


class FilesSet(BaseRecord, frozen=True, tag="files_set"):
    """The source was read, changes were merged, attachments were put in, or the thread began as a fork."""

    versions: Versions
    placed: int = 0
    """How many of the waiting attachments this version holds."""


WorkspaceRecord = FilesSet
