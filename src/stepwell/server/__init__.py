"""The HTTP API, the front-end protocols and the console, as one ASGI app.

`docs/operating/server.md` explains it.
"""

from stepwell.errors import missing_extra

try:
    import uvicorn  # noqa: F401

    from stepwell.server.access import Principal, Right
    from stepwell.server.app import Server
except ModuleNotFoundError as error:
    raise missing_extra("server", error) from None


__all__ = ["Principal", "Right", "Server"]
