"""Loading the `mcp` extra."""

import importlib

from stepwell.errors import missing_extra


def require() -> None:
    """Takes about a second the first time, so a running event loop calls it in a thread."""
    try:
        for name in ("jsonschema", "mcp", "mcp.client.subscriptions"):  # The last is new in version 2.
            importlib.import_module(name)
    except ImportError as error:
        raise missing_extra("mcp", error) from None
