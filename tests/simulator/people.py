"""Everyone who uses the runtime. Each errand runs in one process, and dies with it."""

import asyncio
import contextvars
import traceback
from contextlib import aclosing, contextmanager, suppress

import msgspec

from stepwell import (
    Answer,
    Approve,
    Deny,
    Limits,
    Message,
    Retry,
    RunRequest,
    RunResult,
    ToolSchema,
    open_inbox,
)
from stepwell.errors import AlreadyDecided, NotFound, OwnerBusy, ThreadBusy, UsageError
from stepwell.kernel.format.messages import ToolCall
from stepwell.runtime.maintenance import rewinding
from tests.simulator import graphs, owners, policy, teams, texts
from tests.simulator.disk import InjectedStoreError, SeededClock
from tests.simulator.evidence import MARK, Judgement, Reader, Sent, Vote, Wait
from tests.simulator.world import sender

_FRONTEND_TOOL = ToolSchema("pick", "Runs in the browser.", {"type": "object"})
_TIGHT_LIMITS = (Limits(steps=1), Limits(steps=2), Limits(tokens=150), Limits(seconds=0.5))
_MAX_THREADS = 5


def _thread_count(dice):
    """An owner's runs can race for their budget only on several threads."""
    return 4 if dice.is_on("owners") else dice.choice((1, 1, 2, 2, 3))


class People:
    def __init__(self, world):
        self.world, self.dice, self.evidence = world, world.dice, world.evidence
        self.threads = [f"t{number}" for number in range(_thread_count(self.dice))]
        self._named = len(self.threads)
        self._hinted = []
        self.evidence.scopes.update(zip(self.threads, ("red", "blue", "red", "red"), strict=False))
        self._errands = {
            "cancel": self.cancel,
            "hinted repeat": self.repeat,
            "continue a failed run": self.continue_failed,
            "resume": self.resume,
            "inbox notice": self.notify,
            "add_messages": self.add_messages,
            "fork": self.fork,
            "subscribe": self.subscribe,
        }

    def act(self):
        """Someone does something."""
        if self.evidence.setup.memory and self.dice.roll("host remembers"):
            self.start(self.remember)
        if self.evidence.setup.team and self.dice.roll("retry_failed"):
            self.start(self.retry)
        if self.evidence.setup.owners and self.dice.roll("budget is changed"):
            self.start(owners.change_budget)
        if self.evidence.setup.owners and self.dice.roll("owner sends several at once"):
            for thread in self.threads[:4]:
                self.start(self.send, thread)
        if self.evidence.setup.rewinds and self.threads_stored() and self.dice.roll("rewind"):
            return self.start(self.rewind)
        name = self.dice.first(*self._errands) if self.threads_stored() else None
        return self.start(self._errands.get(name, self.send))

    def start(self, errand, *arguments):
        if serving := self.world.serving():
            process = self.dice.choice(serving)
            # A boundary may be inside a tool, and this caller is not.
            task = process.loop.create_task(
                self._run(errand, process, arguments), context=contextvars.Context()
            )
            process.errands.append(task)

    async def _run(self, errand, process, arguments):
        try:
            await errand(process, *arguments)
        except Exception as error:
            self.world.say(f"{errand.__name__} raised {error!r}")
            closed = isinstance(error, UsageError) and "This runtime" in str(error) and not process.is_open
            is_busy = isinstance(error, ThreadBusy) and "would run all of it again" in str(error)
            takes_no_file = isinstance(error, UsageError) and "would not see a file" in str(error)
            has_no_model = isinstance(error, UsageError) and "no model to answer an aside" in str(error)
            is_expected = closed or is_busy or takes_no_file or has_no_model or _cannot_redact(process, error)
            if not (is_expected or isinstance(error, InjectedStoreError | OwnerBusy)):
                self.evidence.errors.append(f"{errand.__name__}: {traceback.format_exc(-4)}")

    def threads_stored(self):
        """The threads that exist."""
        return [thread for thread in self.world.disk.threads() if thread in self.threads]

    def _any_thread(self):
        """A child's, at times."""
        children = [thread for thread in self.world.disk.threads() if thread not in self.threads]
        reaches_down = children and self.dice.roll("caller picks a child")
        return self.dice.choice(children[-4:] if reaches_down else self.threads_stored())

    async def _request(self, process, request):
        """Send it in one of the three ways, and return the id of the run that answers it."""
        runtime, dice = process.runtime, self.dice
        self.world.say(f"sends {request}")
        if not process.has_every_agent or dice.random() < 0.4:
            return await runtime.submit(request)
        if (
            self.evidence.setup.team
            and request.turns
            and not request.run_id_hint
            and dice.roll("tree is streamed")
        ):
            result = await self._read(runtime.stream(request, children=True), into=self.evidence.tree_streams)
        elif dice.roll("caller streams"):
            result = await self._read(runtime.stream(request), into=self.evidence.streams)
        else:
            may_be_stale = dice.is_on("read is slow")  # The faults may stop while it reads.
            result = await runtime.run(request)
            if result.status == "waiting" and result.thread in self.threads and not may_be_stale:
                self._witness(result)
        self.world.say(f"is told {result}")
        self.evidence.results.append(result)
        return result.run_id

    def _witness(self, result):
        rows = self.world.disk.rows
        items = rows(  # What has expired cannot be decided, even before its end is written.
            "SELECT p.id, t.id FROM pending p JOIN threads t ON t.key = thread "
            "WHERE closed IS NULL AND (expires_at IS NULL OR expires_at > ?)",
            SeededClock(self.world).now(),
        )
        # Late mail for a child that has ended is no work of its tree's.
        has_a_run = "key IN (SELECT thread FROM runs WHERE ended_seq = 0 AND joined IS NULL)"
        busy = [
            thread for (thread,) in rows(f"SELECT id FROM threads WHERE status = 'running' AND {has_a_run}")
        ]
        self.evidence.waits.append(Wait(result, items, busy))

    async def _read(self, stream, reader=None, limit=None, *, into):
        into.append(seen := [])
        async with aclosing(stream):
            async for event in stream:
                if isinstance(event, RunResult):
                    return event
                seen.append(msgspec.json.decode(msgspec.json.encode(event)))
                if reader and "cursor" in seen[-1]:
                    reader.events.append(seen[-1])
                if len(seen) == limit:
                    break
        return None

    # Messages.

    async def send(self, process, thread=None, on_busy=None):
        dice, is_first, thread = self.dice, thread is None, thread or self.dice.choice(self.threads)
        mark, options = self.evidence.mark(thread, "message"), {}
        sender.set(mark)
        if not process.agent_names or dice.random() < 0.3:
            options["agent_id"] = dice.choice(self.world.agent_names)
        if self.evidence.setup.team and dice.roll("request for a workflow"):
            options["agent_id"] = "flow"
        if is_aside := on_busy == "aside" or (self.evidence.setup.asides and dice.roll("on_busy aside")):
            options["on_busy"] = "aside"
        elif drawn := dice.first("on_busy steer", "on_busy interrupt", "on_busy reject"):
            options["on_busy"] = drawn.split()[1]
        if owner := self._owner(thread):
            options["owner"] = owner
        if not is_aside and dice.roll("start time"):
            options["start_at"] = process.store.clock.now() + dice.choice((0.3, 3, 200))
        if self.evidence.setup.team and dice.roll("tight budget"):
            options["limits"] = Limits(**teams.budget(dice))
        elif dice.roll("tight limits"):
            options["limits"] = dice.choice((*_TIGHT_LIMITS, Limits(parallel_calls=1)))
        elif self.evidence.setup.priced and dice.roll("cost limit"):
            options["limits"] = Limits(cost=dice.choice((0.05, 0.2, 1.0)))
        if dice.roll("frontend tools"):
            options["frontend_tools"] = [_FRONTEND_TOOL]
        elders = [other for other in self.threads_stored() if other < thread and self._owner(other) == owner]
        if elders and not is_aside and dice.roll("parent thread"):
            options["parent_thread_id"] = dice.choice(elders)
        if dice.roll("run id hint"):
            options["run_id_hint"] = f"hint{self.evidence.tick()}"
        text, files = (
            texts.padded(dice, mark, "long message", "large message") + texts.secret(),
            texts.files(self.world, "message has a file", texts.secret()),
        )
        request = RunRequest(thread, [Message.user(text, *files)] if files else text, **options)
        if request.run_id_hint:
            self._hinted.append(request)
        if is_first and dice.roll("caller detaches"):
            process.loop.call_later(seconds := dice.seconds(1), asyncio.current_task().cancel)
            if dice.roll("caller says never mind"):
                self.world.loop.call_later(seconds + dice.seconds(0.3), self.start, self.send, thread)
        inbox, receiver = open_inbox() if not is_aside and dice.roll("inbox") else (None, None)
        if inbox:
            process.inboxes.append((thread, inbox))
        run_id = await self._request(process, request.with_run_inbox(receiver))
        self._note_sent(request, run_id)

    def _owner(self, thread):
        setup = self.evidence.setup
        return self.evidence.scopes[thread] if setup.votes or setup.grants or setup.owners else None

    def _note_sent(self, request, run_id):
        """An aside is stored on a copy of its thread."""
        thread = request.thread_id
        if request.on_busy == "aside":
            thread = self.world.disk.thread_of(run_id)
        self.evidence.sent.append(Sent(thread, MARK.match(request.turns[0].text)[0], run_id))

    async def repeat(self, process):
        if self.evidence.setup.redacts and not process.has_every_agent:
            return  # The request may hold a secret.
        if requests := [request for request in self._hinted if process.agent_names or request.agent_id]:
            request = self.dice.choice(requests)
            self._note_sent(request, await self._request(process, request))

    async def notify(self, process):
        if process.inboxes:
            thread, inbox = self.dice.choice(process.inboxes)
            mark = self.evidence.mark(thread, "notice")
            with _unless("belongs to no run yet"):
                await inbox.send(mark + texts.secret())
                self.evidence.sent.append(Sent(thread, mark))

    async def add_messages(self, process, thread=None):
        thread = thread or self.dice.choice(self.threads)
        messages = [Message.user((mark := self.evidence.mark(thread, "message")) + texts.secret())]
        if self.dice.random() < 0.5:
            messages.append(Message.assistant("From elsewhere.", ToolCall("theirs", "dangling")))
        for _ in range(self.dice.choice((1, 2))):
            await process.runtime.add_messages(thread, messages, owner=self._owner(thread))
            self.evidence.sent.append(Sent(thread, mark))

    async def fork(self, process, source=None):
        source = source or self.dice.choice(self.threads_stored())
        records = self.world.disk.journal(source).records
        if not records or self._named == _MAX_THREADS:
            return
        thread, self._named = f"t{self._named}", self._named + 1
        self.evidence.scopes[thread] = self.evidence.scopes[source]
        at = self.dice.choice((None, self.dice.choice(records)["cursor"]))
        self.evidence.fork_points[thread] = at
        with _unless("has open calls"):
            await process.runtime.fork(source, at=at, new_thread=thread)
            self.threads.append(thread)
            self.evidence.forks[thread] = source
            await self.add_messages(process, thread)

    async def rewind(self, process):
        """The user edits a message."""
        thread = self.dice.choice(self.threads_stored())
        if started := self.world.disk.journal(thread).by_kind["run_started"]:
            with suppress(ThreadBusy), _unless("cannot be taken back"):
                await rewinding.rewind(
                    process.runtime._host, thread, self.dice.choice(started[-2:])["run_id"]
                )
        await self.send(process, thread)

    async def remember(self, process):
        thread = self.dice.choice(self.threads)
        scope, name = self.evidence.scopes[thread], f"fact{self.evidence.tick()}"
        content = f"{self.evidence.mark(thread, 'fact')} A message about apples."
        origin, pinned = self.dice.choice((("host", True), ("host", False), ("user", False)))
        await process.runtime.memory(scope).remember(name, content, origin=origin, pinned=pinned)
        self.evidence.remembered.append(((scope, name), content))

    # Runs.

    async def cancel(self, process):
        thread = self._any_thread()
        runs = await process.runtime.runs(thread=thread)
        run_id = self.dice.choice(runs).id if runs and self.dice.random() < 0.3 else None
        self.world.say(f"cancels {thread} {run_id}")
        if result := await process.runtime.cancel(thread, run_id=run_id):
            self.evidence.cancels.append(result)
            self.evidence.results.append(result)

    async def continue_failed(self, process):
        if failed := [
            run for run in await process.runtime.runs(status="failed") if run.thread in self.threads
        ]:
            limits = Limits(steps=50, tokens=10**6, seconds=10**6, repeats=20, nodes=50)
            if self.evidence.setup.priced:
                limits = msgspec.structs.replace(limits, cost=1000.0)
            request = RunRequest(continue_run_id=failed[0].id, limits=limits, agent_id=failed[0].agent)
            await self._request(process, request)

    async def retry(self, process):
        if runs := [run for run in await process.runtime.runs(agent="flow") if run.thread in self.threads]:
            await self._request(process, RunRequest(runs[0].thread, retry_failed=True))

    def ring(self):
        """Signal each thread whose run has an event node, be that waiting yet or not."""
        for (thread,) in self.world.disk.rows(
            "SELECT id FROM threads WHERE status IN ('running', 'waiting')"
        ):
            journal = self.world.disk.journal(thread)
            nodes = [node for record in journal.by_kind["nodes_added"] for node in record.get("nodes", ())]
            if any(node["kind"] == "event" for node in nodes) and (
                self.world.is_calm or self.dice.roll("signal")
            ):
                self.start(self._signal, thread)

    async def _signal(self, process, thread):
        await process.runtime.signal(thread, graphs.EVENT, value := self.evidence.tick())
        self.evidence.signals.append((thread, value))

    async def resume(self, process):
        if runs := await process.runtime.runs(thread=self.dice.choice(self.threads_stored()), limit=1):
            metadata = self.dice.choice(({}, {"amended": self.evidence.tick()}))
            await self._request(process, RunRequest(runs[0].thread, metadata=metadata))

    # Decisions.

    async def decide(self, process):
        dice, items = self.dice, await process.runtime.pending()
        if self.evidence.setup.grants and dice.roll("grant is revoked"):
            self.start(policy.revoke)
        if items and self.evidence.setup.asides and dice.roll("question about an item"):
            self.start(self.send, items[0].root, "aside")
        for item in items if self.world.is_calm else dice.sample(items, min(len(items), dice.randint(1, 3))):
            self.start(self._vote, item, decision := self._decision(item))
            if dice.roll("decisions race"):
                self.start(self._vote, item, self._decision(item))
            if dice.roll("decision is repeated"):
                self.start(self._vote, item, decision)

    def _decision(self, item):
        return policy.signed(self.world, item, self._unsigned_decision(item))

    def _unsigned_decision(self, item):
        dice = self.dice
        if dice.roll("denial"):
            return Deny(item.id, dice.choice((None, "Not today.")))
        if item.kind == "approval":
            if "op" not in item.arguments or not dice.roll("approval with an edit"):
                return Approve(item.id)
            amount = "plenty" if dice.roll("edit is invalid") else dice.randint(1, 9)
            return Approve(item.id, item.arguments | {"amount": amount})
        if item.kind == "uncertain" and dice.random() < 0.6:
            return Retry(item.id)
        return Answer(item.id, self.evidence.mark(item.thread, "answer"))

    async def _vote(self, process, item, decision):
        if self.dice.roll("decision is late"):
            await asyncio.sleep(self.dice.seconds(5))
        self.evidence.votes.append(vote := Vote(self.evidence.tick(), item, msgspec.to_builtins(decision)))
        if vote.decision.get("always") and self.dice.roll("grant is soon revoked"):
            self.world.loop.call_later(self.dice.uniform(0.05, 1), self.start, policy.revoke)
        if item.phase:
            self.evidence.judgements.append(Judgement(item.run_id, item.phase, isinstance(decision, Approve)))
        if isinstance(decision, Answer) and (secret := texts.secret()):
            decision = msgspec.structs.replace(decision, value=decision.value + secret)
            vote.decision["value"] += " [redacted]"
        try:
            thread = self.dice.choice((item.root, item.root, item.thread))
            await self._request(process, RunRequest(thread, decisions=[decision]))
            vote.reply = "accepted"
        except AlreadyDecided:
            vote.reply = "lost"
        except UsageError as error:
            if not (_cannot_redact(process, error) or any(x in str(error) for x in policy.REFUSALS)):
                raise
            vote.reply = "unread" if _cannot_redact(process, error) else "refused"
        self.dice.count(f"decision {vote.reply}")

    # Events.

    async def subscribe(self, process):
        self.evidence.readers.append(reader := Reader(self._any_thread()))
        await self.follow(process, reader)

    def reconnect(self):
        for reader in self.evidence.readers:
            if not reader.connected or reader.connected.loop.dead:
                self.start(self.follow, reader)

    async def follow(self, process, reader, follow=True):
        if reader.connected and not reader.connected.loop.dead:
            return
        reader.connected = process
        self.dice.count("subscriber connects")
        if (reader.thread, reader.cursor) in self.evidence.lost:
            self.dice.count("subscriber's cursor was lost in a power cut")
        try:
            stream = process.runtime.events(reader.thread, after=reader.cursor, follow=follow)
            limit = self.dice.choice((None, None, 3, 10)) if follow else None
            if result := await self._read(
                stream, reader, limit, into=self.evidence.streams if follow else []
            ):
                self.evidence.results.append(result)
        except NotFound:
            if reader.thread not in self.evidence.lost_threads:
                raise
        finally:
            reader.connected = None


def _cannot_redact(process, error):
    return not process.has_every_agent and "redacts what it is sent" in str(error)


@contextmanager
def _unless(words):
    """Passes over a `UsageError` that says this."""
    try:
        yield
    except UsageError as error:
        if words not in str(error):
            raise
