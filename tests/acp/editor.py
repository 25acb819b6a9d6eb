"""An editor, made of the official package's client. It keeps all that it is sent."""

import asyncio
import socket
from contextlib import asynccontextmanager, contextmanager, suppress
from uuid import uuid4

from acp import PROTOCOL_VERSION, connect_to_agent
from acp import schema as s

from stepwell.acp.serving import EditorServer
from stepwell.runtime.edge import EdgeRuntime


class Editor:
    def __init__(self, cwd):
        self.cwd, self.session, self.updates = str(cwd), None, []
        self.requests = asyncio.Queue()
        self._news = asyncio.Event()

    def on_connect(self, connection):
        self.connection = connection

    async def session_update(self, session_id, update, **_):
        assert session_id == self.session or self.session is None
        self.updates.append(update)
        self._news.set()

    async def _ask(self, **request):
        response = asyncio.get_running_loop().create_future()
        self.requests.put_nowait(Request(response, **request))
        return await response

    async def request_permission(self, session_id, tool_call, options, **_):
        return await self._ask(call=tool_call, options=options)

    async def create_elicitation(self, message, mode, **_):
        return await self._ask(message=message, form=mode.requested_schema)

    async def begin(self, session=None, *, has_forms=False, **options):
        """Start a session, or load the one that is named."""
        forms = s.ElicitationCapabilities(form=s.ElicitationFormCapabilities()) if has_forms else None
        self.hello = await self.connection.initialize(
            PROTOCOL_VERSION, s.ClientCapabilities(elicitation=forms)
        )
        self.session, self.updates = session, []
        if session:
            await self.connection.load_session(self.cwd, session, **options)
        else:
            self.session = (await self.connection.new_session(self.cwd, **options)).session_id
        return self.session

    def send(self, *blocks):
        """A task that gives the turn's stop reason."""
        blocks = [s.TextContentBlock(text=x) if isinstance(x, str) else x for x in blocks]

        async def turn():
            return (await self.connection.prompt(self.session, blocks)).stop_reason

        return asyncio.create_task(turn())

    async def ask(self, *blocks):
        """What the agent says in a turn that ends normally."""
        start = len(self.said)
        assert await self.send(*blocks) == "end_turn"
        return self.said[start:].strip()

    async def until(self, condition):
        while not condition():
            self._news.clear()
            await self._news.wait()

    def chunks(self, kind):
        return [x.content for x in self.updates if x.session_update == f"{kind}_chunk"]

    @property
    def said(self):
        return "".join(x.text for x in self.chunks("agent_message"))

    @property
    def cards(self):
        """Each call as it stands, in the protocol's own JSON, with all the statuses that it has had."""
        cards = {}
        for update in self.updates:
            if update.session_update == "tool_call":
                assert update.tool_call_id not in cards
                cards[update.tool_call_id] = {"statuses": []}
            if update.session_update.startswith("tool_call"):
                card = cards[update.tool_call_id]
                card.update(update.model_dump(mode="json", by_alias=True, exclude_none=True))
                if card["statuses"][-1:] != [card["status"]]:
                    card["statuses"].append(card["status"])
        return list(cards.values())

    @property
    def statuses(self):
        return [card["status"] for card in self.cards]


class Request:
    def __init__(self, response, **fields):
        self.response = response
        vars(self).update(fields)

    def choose(self, name):
        (option,) = (x for x in self.options if x.name == name)
        outcome = s.AllowedOutcome(outcome="selected", option_id=option.option_id)
        self.response.set_result(s.RequestPermissionResponse(outcome=outcome))

    def cancel(self):
        self.response.set_result(s.RequestPermissionResponse(outcome=s.DeniedOutcome(outcome="cancelled")))


def diffs(card):
    return [(x["path"], x.get("oldText"), x["newText"]) for x in card["content"] if x["type"] == "diff"]


def texts(card):
    return "\n".join(x["content"].get("text", "") for x in card["content"] if x["type"] == "content")


@contextmanager
def _writing_to(editor):
    file = editor.makefile("wb")
    try:
        yield file
    finally:
        # A message may be on its way when the editor goes, and closing the file tries to send it again.
        with suppress(ConnectionError):
            file.close()


@asynccontextmanager
async def served(agent, store, only_in=None):
    """The server in this process, which saves the start of one. It gives the runtime and the two streams."""
    ours, theirs = socket.socketpair()
    with theirs, theirs.makefile("rb") as reading, _writing_to(theirs) as writing:
        async with EdgeRuntime([agent], store=store) as runtime:
            server = EditorServer(runtime, agent, lambda: uuid4().hex, "ada", only_in)
            serving = asyncio.create_task(server.serve(reading, writing))
            reader, writer = await asyncio.open_connection(sock=ours)
            try:
                yield runtime, reader, writer
            finally:
                writer.write_eof()
                await serving
                writer.close()


@asynccontextmanager
async def editing(agent, folder, session=None, only_in=None, **options):
    """An editor with a session in `folder / "project"`."""
    async with served(agent, folder / "store.db", only_in) as (runtime, reader, writer):
        editor = Editor(folder / "project")
        editor.runtime = runtime
        connection = connect_to_agent(editor, writer, reader, use_unstable_protocol=True)  # For forms.
        try:
            await editor.begin(session, **options)
            yield editor
        finally:
            await connection.close()
