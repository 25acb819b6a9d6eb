"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord


class ThreadRestored(BaseRecord, frozen=True, tag="thread_restored"):
    """The thread came from a backup. The runs that are unfinished now may have gone on in the original."""

    open_items: tuple[str, ...] = ()


class IdsRenewed(BaseRecord, frozen=True, tag="ids_renewed"):
    """The thread came from a backup. This salt keeps its new ids apart from those of the original."""

    salt: str


BackupRecord = ThreadRestored | IdsRenewed
