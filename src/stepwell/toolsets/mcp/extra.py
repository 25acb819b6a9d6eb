"""Loads the `mcp` extra."""

import importlib

from stepwell.errors import missing_extra


def require() -> None:
    """Imports the SDK.

    That takes about a second the first time, so call it in a thread from an event loop.
    """
    try:
        # The last module shows that the SDK is version 2.
        for name in ("jsonschema", "mcp", "mcp.client.subscriptions"):
            importlib.import_module(name)
    except ImportError as error:
        raise missing_extra("mcp", error) from None
