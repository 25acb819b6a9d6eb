"""The records that this feature writes."""

from stepwell.kernel.format.mail import Cut
from stepwell.kernel.format.records import BaseRecord


class Rewound(BaseRecord, frozen=True, tag="rewound"):
    """The latest runs were taken out of the conversation."""

    cut: Cut


RewindRecord = Rewound
