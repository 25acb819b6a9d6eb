"""The protocol's methods, for one editor on standard input and output."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from acp import PROTOCOL_VERSION, RequestError
from acp import schema as s
from acp.core import AgentSideConnection

from stepwell.acp import folders, markdown, prompts
from stepwell.acp.editor import Editor
from stepwell.acp.folders import Folders
from stepwell.acp.session import OWNER, Session
from stepwell.acp.stdio import Lines
from stepwell.api.agent import AgentSpec
from stepwell.api.team import heirs
from stepwell.errors import NotFound, StepwellError, UsageError
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import as_text, clean
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import ThreadInfo
from stepwell.version import __version__

log = logging.getLogger("stepwell")
T = TypeVar("T")
SESSIONS_PER_PAGE = 50
_TITLE_CHARACTERS = 100


@contextmanager
def _as_request_errors() -> Iterator[None]:
    try:
        yield
    except StepwellError as error:
        code = -32002 if isinstance(error, NotFound) else -32602 if isinstance(error, UsageError) else -32603
        raise RequestError(code, clean(str(error))) from None


class EditorServer:
    """The SDK calls each public method but `serve` for the request of that name."""

    def __init__(
        self,
        runtime: EdgeRuntime,
        agent: AgentSpec,
        new_thread_id: Callable[[], str],
        by: str | None,
        only_in: Path | None = None,
    ) -> None:
        """`by` is the name under which the person's decisions are recorded.

        `only_in` is the working folder, if the agent was declared for that one.
        """
        self._only_in = only_in
        self._runtime, self._agent, self._new_thread_id, self._by = runtime, agent, new_thread_id, by
        self._agent_names = heirs([agent])
        self._sessions: dict[str, Session] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._has_forms = self._is_closing = False

    async def serve(self, reading: BinaryIO, writing: BinaryIO) -> None:
        """Serve until the editor closes its end. Unfinished runs stay in the store."""
        handler: Any = self  # The SDK's type has every method, though all are optional.
        self._connection = AgentSideConnection(handler, Lines(reading, writing), listening=False)
        try:
            await self._connection.listen()
        finally:
            self._is_closing = True
            for task in self._tasks:
                task.cancel()
            await self._connection.close()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def initialize(
        self, client_capabilities: s.ClientCapabilities | None = None, **_: Any
    ) -> s.InitializeResponse:
        elicitation = client_capabilities and client_capabilities.elicitation
        self._has_forms = bool(elicitation and elicitation.form)
        return s.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=s.Implementation(name="stepwell", title=self._agent.name or None, version=__version__),
            auth_methods=[],
            agent_capabilities=s.AgentCapabilities(
                load_session=True,
                prompt_capabilities=s.PromptCapabilities(image=True, audio=True, embedded_context=True),
                session_capabilities=s.SessionCapabilities(list=s.SessionListCapabilities()),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> s.NewSessionResponse:
        """The first prompt makes the thread, so a session that is never used leaves nothing."""
        with _as_request_errors():
            thread = self._new_thread_id()
            folder = folders.checked_cwd(cwd)
            places = Folders(folder, folders.declared_source(self._agent, folder))
            session = self._sessions[thread] = self._open(thread, places, mcp_servers)
        self._after_the_response(session.offer_commands)
        return s.NewSessionResponse(session_id=thread)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> s.LoadSessionResponse:
        with _as_request_errors():
            folder = folders.checked_cwd(cwd)
            check_id("A session's id", session_id)
            view = await self._runtime.queries.find_thread(session_id)
            if view is None or not self._is_ours(view.info):
                raise NotFound(f"This agent has no session {session_id!r} in this store. Start a new one.")
            if earlier := self._sessions.pop(session_id, None):
                await earlier.leave()
            places = Folders(folder, await self._source_of(session_id, folder))
            session = self._open(session_id, places, mcp_servers)
            await session.replay()
        self._sessions[session_id] = session

        async def go_on() -> None:
            await session.offer_commands()
            await session.take_up()

        self._after_the_response(go_on)
        return s.LoadSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> s.ListSessionsResponse:
        with _as_request_errors():
            wanted = None if cwd is None else folders.checked_cwd(cwd)
            found: list[s.SessionInfo] = []
            while not found:
                page = await self._runtime.threads(owner=OWNER, after=cursor, limit=SESSIONS_PER_PAGE)
                found = [x for info in page if (x := await self._summary(info, wanted))]
                if (cursor := page.next) is None:
                    break
        return s.ListSessionsResponse(sessions=found, next_cursor=cursor)

    async def prompt(self, session_id: str, prompt: Sequence[prompts.Block], **_: Any) -> s.PromptResponse:
        with _as_request_errors():
            if (session := self._sessions.get(session_id)) is None:
                raise NotFound(f"The session {session_id!r:.200} is not open. Load it, or start a new one.")
            turn = self._spawn(session.take_turn(prompt))
            try:
                return s.PromptResponse(stop_reason=await asyncio.shield(turn))
            except asyncio.CancelledError:
                if not self._is_closing:  # The editor has cancelled this request.
                    self._spawn(_logged(session.cancel()))
                raise

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    def _open(self, thread: str, places: Folders, mcp_servers: Sequence[Any] | None) -> Session:
        if self._only_in and not folders.is_same(self._only_in, places.cwd):
            raise UsageError(
                f"The agent's file uses the working folder, which is {self._only_in} and not this session's. "
                f"Have the editor run the command in {places.cwd}, or write a path in the file."
            )
        folders.start_sources_from(places.cwd, self._agent, thread)
        editor = Editor(self._connection, thread, has_forms=self._has_forms)
        session = Session(self._runtime, editor, self._agent, places, self._by)
        if mcp_servers:
            names = markdown.listing([server.name for server in mcp_servers])
            session.warnings.append(f"These MCP servers of the editor are not given to the agent:\n\n{names}")
        return session

    def _is_ours(self, info: ThreadInfo) -> bool:
        return info.owner == OWNER and info.parent is None and info.agent in self._agent_names

    async def _source_of(self, thread: str, cwd: Path) -> Path | None:
        """Until the thread has read its source, that is whatever the agent declares now."""
        try:
            await self._runtime.files(thread)
        except NotFound:
            return folders.declared_source(self._agent, cwd)
        exchanges = await self._runtime.queries.exchanges(thread)
        recorded = (Folders.recorded_in(each.request) for each in reversed(exchanges))
        return next((each.source for each in recorded if each), None)

    async def _summary(self, info: ThreadInfo, wanted: Path | None) -> s.SessionInfo | None:
        view = await self._runtime.queries.find_thread(info.id) if self._is_ours(info) else None
        opening = await self._runtime.queries.opening(view) if view else None
        places = Folders.recorded_in(opening)
        if not (opening and places) or (wanted and not folders.is_same(wanted, places.cwd)):
            return None
        words = opening.turns[0].text if opening.turns else as_text(opening.input)
        return s.SessionInfo(
            session_id=info.id,
            cwd=str(places.cwd),
            title=" ".join(words[: 10 * _TITLE_CHARACTERS].split())[:_TITLE_CHARACTERS] or None,
            updated_at=datetime.fromtimestamp(info.updated_at, UTC).isoformat(timespec="seconds"),
        )

    def _after_the_response(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """An editor cannot place an update before it has the session.

        The SDK began to wait for the handler before this does, so it is woken first and writes first.
        """
        handler = asyncio.current_task()

        async def later() -> None:
            await asyncio.wait([handler] if handler else [])
            await _logged(work())

        self._spawn(later())

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _logged(work: Coroutine[Any, Any, None]) -> None:
    """For work that no request waits for."""
    try:
        with suppress(ConnectionError):
            await work
    except StepwellError as error:
        log.error("A session could not go on: %s", error)
