"""The Model Context Protocol. Importing this loads no SDK and starts nothing."""

from stepwell.toolsets.mcp.oauth_options import OAuth
from stepwell.toolsets.mcp.toolset import MCPServer

__all__ = ["MCPServer", "OAuth"]
