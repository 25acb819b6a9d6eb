"""How a served agent says that small talk needs no task."""

from stepwell.api.capability import Capability


class DirectReplies(Capability):
    """Over A2A, a run that answers with no tool call is given as a message, and not as a task."""

    inherit = "none"
