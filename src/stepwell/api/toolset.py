"""Tools that are known only by asking for them, such as those of an MCP server."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwell.api.tool import Tool


class Toolset(ABC):
    """Goes wherever a tool does."""

    @abstractmethod
    async def tools(self) -> Sequence["Tool[..., Any]"]:
        """Asked each time that a run starts or resumes, on that run's event loop."""
