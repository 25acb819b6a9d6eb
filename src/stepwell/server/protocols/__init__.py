"""Others' wire formats. Each translates to a `RunRequest` and from a run's updates, and keeps nothing."""

from fastapi import FastAPI

from stepwell.server.protocols import a2a, ag_ui, ai_sdk


def add_to(app: FastAPI) -> None:
    for protocol in (ag_ui, ai_sdk, a2a):
        protocol.add_to(app)
