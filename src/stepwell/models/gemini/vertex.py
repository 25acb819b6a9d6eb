"""Finds a model's address at Vertex AI, and gets access tokens for it through google-auth."""

import asyncio
import os
import re
import threading
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote as url_quote

from stepwell.errors import UsageError, missing_extra, require_extra
from stepwell.models.protocol import ModelError
from stepwell.models.wire.endpoint import Provider
from stepwell.models.wire.faults import failure, quote

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

TOKEN_TIMEOUT_SECONDS = 60.0
PROJECT_VARIABLE = "GOOGLE_CLOUD_PROJECT"
LOCATION_VARIABLE = "GOOGLE_CLOUD_LOCATION"
URL_VARIABLE = "GOOGLE_VERTEX_BASE_URL"
CREDENTIALS_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_REMEDY = f"Set {CREDENTIALS_VARIABLE} to a key file, or run: gcloud auth application-default login"


def provider_at(location: str) -> Provider:
    # The location becomes part of the name of the host that is sent the token.
    if not re.fullmatch(r"[a-z][a-z0-9-]*", location):
        raise UsageError(
            f"The location ({LOCATION_VARIABLE}) must be `global` or a region, such as us-east5."
        )
    if location == "global":
        host = "aiplatform"
    else:
        host = f"aiplatform.{location}.rep" if location in ("us", "eu") else f"{location}-aiplatform"
    url = f"https://{host}.googleapis.com"
    return Provider("Vertex AI", url, URL_VARIABLE, "api_key", needs_key=False, key_header="x-goog-api-key")


def resource(model: str, project: str, location: str) -> str:
    """Returns a model's full name. With an API key, it needs no project."""
    if model.startswith("projects/"):
        return model
    if not model.startswith(("publishers/", "endpoints/")):
        model = f"publishers/google/models/{model.removeprefix('models/').removeprefix('google/')}"
    return f"projects/{url_quote(project, safe=':')}/locations/{location}/{model}" if project else model


class Tokens:
    """Keeps one access token in memory. Calls on any event loop share it, and share each renewal."""

    def __init__(self, credentials: "Credentials | None") -> None:
        require_extra("vertex", "google.auth", "requests")
        self._given = credentials
        self._credentials: Any = None
        self.project = ""
        """The project that the credentials name, once `headers` has returned."""
        self._lock = threading.Lock()
        self._renewal: tuple[int, Future[Any]] | None = None

    async def headers(self) -> dict[str, str]:
        credentials = self._credentials
        if not (credentials and credentials.valid):
            try:
                credentials = await asyncio.wait_for(
                    asyncio.wrap_future(self._renewing()), TOKEN_TIMEOUT_SECONDS
                )
            except TimeoutError:
                self._renewal = None
                message = f"Google gave no access token within {TOKEN_TIMEOUT_SECONDS:g} seconds."
                raise failure("transient", message) from None
        headers: dict[str, str] = {}
        credentials.apply(headers)
        return headers

    def _renewing(self) -> "Future[Any]":
        with self._lock:
            renewal = self._renewal
            # The thread of a renewal does not survive a fork.
            if renewal is None or renewal[0] != os.getpid() or renewal[1].done():
                renewal = self._renewal = os.getpid(), Future()
                renewal[1].set_running_or_notify_cancel()  # One caller's cancel must not reach the others.
                threading.Thread(target=self._settle, args=(renewal[1],), daemon=True).start()
            return renewal[1]

    def _settle(self, future: "Future[Any]") -> None:
        try:
            self._credentials = credentials = self._renewed()
        except Exception as error:
            self._credentials = None  # They are looked up again, since the user may sign in anew.
            future.set_exception(_explained(error))
        else:
            future.set_result(credentials)

    def _renewed(self) -> Any:
        import google.auth
        from google.auth.credentials import with_scopes_if_required
        from google.auth.transport.requests import Request

        credentials = self._credentials
        if credentials is None and self._given is not None:
            credentials = with_scopes_if_required(self._given, _SCOPES)  # type: ignore[no-untyped-call]
            self.project = getattr(credentials, "project_id", None) or ""
        elif credentials is None:
            credentials, project = google.auth.default(scopes=_SCOPES)
            self.project = project or ""
        if not credentials.valid:
            request = Request()
            with request.session:
                credentials.refresh(partial(request, timeout=TOKEN_TIMEOUT_SECONDS))
        return credentials


def _explained(error: Exception) -> ModelError:
    if isinstance(error, ImportError):
        return failure("fatal", str(missing_extra("vertex", error)))
    from google.auth.exceptions import GoogleAuthError, TransportError

    # Only the library's own first words are quoted. Any others may hold the content of a key file.
    is_quotable = isinstance(error, GoogleAuthError) and error.args
    reason = quote(str(error.args[0])).rstrip(".") if is_quotable else type(error).__name__
    if isinstance(error, TransportError) or getattr(error, "retryable", False):
        return failure("transient", f"Google gave no access token: {reason}.")
    return failure("fatal", f"The credentials for Vertex AI cannot be used: {reason}. {_REMEDY}")
