"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.format.files import File
from stepwell.kernel.format.mail import BaseInput
from stepwell.kernel.format.values import Tagged, Value
from stepwell.kernel.format.versions import Versions


class SettleFiles(Tagged, frozen=True, tag="settle_files"):
    """Read the source if there is no version yet, merge what is incoming, and put the attachments in.

    Store the version that results, and answer with `FilesSettled`.
    """

    id: str
    versions: Versions
    attachments: tuple[File, ...] = ()


class FileConflict(Value, frozen=True):
    path: str
    by: str
    copy: str = ""
    """Where the other side's file was put. It is empty if that side had deleted it."""


class FilesSettled(BaseInput, frozen=True, tag="files_settled"):
    """Answers `SettleFiles` with the workspace's new version."""

    action_id: str
    current: str = ""
    source: str = ""
    paths: tuple[str, ...] = ()
    """Where the attachments were put."""
    conflicts: tuple[FileConflict, ...] = ()
    error: str | None = None
