"""Agents that run elsewhere, reached over A2A. `docs/guides/a2a.md` explains them."""

import os

from stepwell.errors import missing_extra

os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")  # The SDK reads this on import.
try:
    import a2a.client  # noqa: F401
except ImportError as error:
    raise missing_extra("a2a", error) from None

from stepwell.a2a.agent import RemoteAgent
from stepwell.a2a.direct_replies import DirectReplies
from stepwell.a2a.results import read_remote_file

__all__ = ["DirectReplies", "RemoteAgent", "read_remote_file"]
