"""The four requests that are made of a remote agent. Each error says whether it may have acted."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import a2a_pb2 as wire
from a2a.utils import errors

from stepwell.a2a.http import GuardedClient, Refused, RemoteError, Unreached, origin

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_ERROR_CHARACTERS = 2000


class NoSuchTask(Refused):
    """The remote agent does not know the task."""


class Invalid(Refused):
    """The remote agent objects to something in the request."""


_KINDS: dict[type[Exception], type[RemoteError]] = {
    errors.TaskNotFoundError: NoSuchTask,
    errors.InvalidParamsError: Invalid,
    errors.InvalidRequestError: Refused,
    errors.MethodNotFoundError: Refused,
    errors.UnsupportedOperationError: Refused,
    errors.ContentTypeNotSupportedError: Refused,
    errors.TaskNotCancelableError: Refused,
    errors.VersionNotSupportedError: Refused,
    errors.ExtensionSupportRequiredError: Refused,
}


class Peer:
    def __init__(self, url: str, http: GuardedClient) -> None:
        self._url, self._http = url, http
        self._client: Client | None = None

    async def send(self, message: wire.Message) -> wire.StreamResponse:
        client = await self._connected()
        with _translated():
            (response,) = [x async for x in client.send_message(wire.SendMessageRequest(message=message))]
        return response

    async def get(self, task_id: str, *, with_history: bool = False) -> wire.Task:
        client = await self._connected()
        with _translated():
            request = wire.GetTaskRequest(id=task_id, history_length=None if with_history else 0)
            return await client.get_task(request)

    async def tasks_in(self, context_id: str) -> list[wire.Task]:
        client = await self._connected()
        with _translated():
            listed = await client.list_tasks(wire.ListTasksRequest(context_id=context_id, history_length=100))
        return [task for task in listed.tasks if task.context_id == context_id]  # It may ignore the filter.

    async def cancel(self, task_id: str) -> None:
        client = await self._connected()
        with _translated():
            await client.cancel_task(wire.CancelTaskRequest(id=task_id))

    async def _connected(self) -> Client:
        if self._client is None:
            try:
                with _translated():
                    card = await A2ACardResolver(self._http, self._url).get_agent_card()
            except RemoteError as error:
                kind = Refused if isinstance(error, Refused) else Unreached
                raise kind(f"Its card could not be read. {error}") from None
            self._client = self._client_for(card)
        return self._client

    def _client_for(self, card: wire.AgentCard) -> Client:
        offered = [x for x in card.supported_interfaces if x.protocol_binding in _BINDINGS]
        usable = [x for x in offered if origin(x.url) == origin(self._url)]
        if offered and not usable:
            raise Refused(
                f"Its card points to another origin, {offered[0].url!r:.200}, where nothing is sent. "
                "If you trust that address, give it as the `url`."
            )
        config = ClientConfig(
            streaming=False, polling=True, httpx_client=self._http, supported_protocol_bindings=_BINDINGS
        )
        try:
            return ClientFactory(config).create(wire.AgentCard(supported_interfaces=usable))
        except ValueError:
            raise Refused(f"Its card offers no usable interface of {' or '.join(_BINDINGS)}.") from None


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RemoteError:
        raise
    except Exception as error:  # A reply that is not A2A makes the SDK raise errors of many types.
        kind, said = _KINDS.get(type(error), RemoteError), f"{type(error).__name__}: {error}"
        if kind is RemoteError and isinstance(error.__cause__, httpx2.HTTPStatusError):
            status = error.__cause__.response.status_code
            # A redirect or a server's error may come after the request was carried out.
            kind = Unreached if status in (408, 429) else Refused if 400 <= status < 500 else RemoteError
            said = f"It answered with HTTP status {status}."
        raise kind(said[:_ERROR_CHARACTERS]) from None
