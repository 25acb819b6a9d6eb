"""Waiting for a run to end or wait, whichever process is running it."""

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.core.state import result_of
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.run_result import Output, RunResult
from stepwell.runtime.drive import journal
from stepwell.runtime.drive.host import SHORT_TIMER_SECONDS, Host
from stepwell.runtime.drive.watch import POLL_SECONDS
from stepwell.runtime.queries import lookup, status
from stepwell.stores.protocol import Branch, RunInfo, Store, ThreadView


async def wait(
    host: Host, thread: str, run_id: str, *, is_cancel: bool = False, is_fresh: bool = False
) -> RunResult:
    """If nobody holds the thread and this runtime has its agent, it is run here.

    After a cancel, a process without the agent does not wait for a workflow to be undone. `is_fresh` is
    that of the run's ticket.
    """
    shown_as = thread
    with host.watchers.watch(thread, run_id) as watch:
        if is_fresh and (session := host.sessions.get(thread)) and session.will_report(run_id):
            await watch.signal.wait(None)
        while True:
            if watch.result:
                return _typed(host, watch.result, watch.agent, shown_as)
            if watch.error:
                raise watch.error
            host.require_open()
            view = await lookup.thread(host.store, thread, watch.run_id)
            if (run := view.run) is None:
                raise lookup.deleted_run(run_id)
            if run.joined:
                watch.run_id = run.joined
                continue
            shown_as = status.thread_shown(view, run)
            if run.ended_seq:
                return _typed(host, await ended(host.store, run, view.nonce), run.agent, shown_as)
            now, details = host.store.clock.now(), view.details
            if is_cancel and details.needs not in host.agents and not view.mail and status.is_undoing(view):
                return waiting(view, run)
            is_stale = watch.signal.is_set  # The view is older than a session that has just ended.
            # The thread's own mail comes first, since a message in it may stop the children.
            is_at_rest = _wake_branches(host, view, now, is_stale=is_stale or view.mail > 0)
            if thread not in host.sessions and _needs_a_session(host, view, now):
                if not is_stale:
                    host.wake(thread)
            elif view.info.status == "waiting" and is_at_rest and not _resumes_soon(host, view, now):
                return waiting(view, run)
            pause = None if thread in host.sessions and not view.branches else host.watchers.poll_seconds
            if pause and details.resume_at and view.hold == "free" and details.resume_at > now:
                pause = min(details.resume_at - now + 0.001, 1.0)
            await watch.signal.wait(pause)


def _wake_branches(host: Host, view: ThreadView, now: float, *, is_stale: bool) -> bool:
    """Wake the children that no process is running. Returns whether they all wait."""
    is_at_rest = True
    for branch in view.branches:
        if branch.id not in host.sessions and _needs_a_session(host, branch, now):
            is_at_rest = False
            if not is_stale:
                host.wake(branch.id)
        elif branch.mail or branch.details.status != "waiting":
            is_at_rest = False
    return is_at_rest


def _typed(host: Host, result: RunResult, name: str | None, thread: str) -> RunResult:
    agent = host.agents.get(name or "")
    result = result if result.thread == thread else replace(result, thread=thread)
    return agent.output.attach(result) if agent and agent.output else result


async def take_mail(host: Host, thread: str) -> ThreadView:
    """Return once the thread's mail is in its journal. No agent is run for that."""
    with host.watchers.watch(thread, "") as watch:
        while (view := await lookup.thread(host.store, thread)).mail:
            host.require_open()
            if view.hold != "held" or thread in host.sessions:
                host.wake(thread, passive=True)
            await watch.signal.wait(POLL_SECONDS)
            if watch.error:
                raise watch.error
    return view


async def latest_run(host: Host, view: ThreadView) -> RunInfo | None:
    """A notice becomes a run only when it is read, so an idle thread's mail is taken first."""
    if view.mail and not view.queued and view.run and view.run.ended_seq:
        await take_mail(host, view.info.id)
        view = await lookup.again(host.store, view)
    return await lookup.latest_run(host.store, view)


async def is_neglected(host: Host, thread: str) -> bool:
    return _needs_a_session(host, await lookup.thread(host.store, thread), host.store.clock.now())


def _needs_a_session(host: Host, view: ThreadView | Branch, now: float) -> bool:
    if view.hold != "free" or view.mail:
        return view.hold != "held"
    wake_at = view.details.wake_at
    if (view.id if isinstance(view, Branch) else view.info.id) in host.waiting_room.owner_by_thread:
        return False
    return wake_at is not None and wake_at <= now and view.details.needs in host.agents


def _resumes_soon(host: Host, view: ThreadView, now: float) -> bool:
    tree = [view.details, *(branch.details for branch in view.branches)]
    if any(x.resume_at is not None and x.resume_at <= now + SHORT_TIMER_SECONDS for x in tree):
        return True
    # An item has expired, and a session is about to act on that.
    overdue = any(x.wake_at is not None and x.wake_at <= now and x.needs in host.agents for x in tree)
    return overdue and not view.pending


def waiting(view: ThreadView, run: RunInfo) -> RunResult:
    details = view.details
    tree = {run.thread: details} | {x.id: x.details for x in view.branches if not view.info.root}
    times = [*(x.resume_at for x in tree.values()), *(item.expires_at for item in view.pending)]
    result = RunResult(
        status="waiting",
        thread=status.thread_shown(view, run),
        run_id=run.id,
        pending=view.pending,
        awaited=tuple((thread, name) for thread, x in tree.items() for name in x.events),
        error=next((x.error for x in tree.values() if x.error), None),
        resume_at=min(filter(None, times), default=None),
    )
    usage = sum([x.usage for x in tree.values()], details.earlier_usage)
    return (
        replace(result, usage=usage, earlier_usage=details.earlier_usage)
        if details.run_id == run.id
        else result
    )


async def ended(store: Store, run: RunInfo, nonce: str) -> RunResult:
    end = await journal.record_at(store, run.thread, nonce, run.ended_seq)
    if not isinstance(end, r.RunEnded):
        raise journal.damaged(run.thread, run.ended_seq, f"it is not the end of run {run.id}")
    said = [await journal.record_at(store, run.thread, nonce, seq) for seq in end.text_seqs]
    text = "".join(x.message.text if isinstance(x, r.ModelReplied) else getattr(x, "text", "") for x in said)
    return result_of(run.thread, end, text, await accepted_output(store, run.thread, nonce, end))


async def accepted_output(store: Store, thread: str, nonce: str, end: r.RunEnded) -> Output | None:
    accepted = await journal.record_at(store, thread, nonce, end.output_seq) if end.output_seq else None
    return accepted.output if isinstance(accepted, r.OutputAccepted) else None


async def passed_replies(
    store: Store, thread: str, nonce: str, verdict: r.AnswerVerdict
) -> list[r.ModelReplied]:
    """The replies that were held for this verdict. They are read again, since it may have taken days."""
    said = [await journal.record_at(store, thread, nonce, seq) for seq in verdict.text_seqs]
    rewritten = [
        replace(
            await _reply_before(store, thread, nonce, seq),
            attempt=x.attempt,
            message=Message.assistant(x.text),
        )
        for seq, x in zip(verdict.text_seqs, said, strict=True)
        if isinstance(x, r.AnswerRewritten)
    ]
    return rewritten or [x for x in said if isinstance(x, r.ModelReplied) and x.is_claim and x.message.text]


async def _reply_before(store: Store, thread: str, nonce: str, seq: int) -> r.ModelReplied:
    """A fork may have its answer only as a copied message, and that counts as held."""
    for earlier in range(seq - 1, 0, -1):
        if isinstance(record := await journal.record_at(store, thread, nonce, earlier), r.ModelReplied):
            return record
    return r.ModelReplied(0, Message.assistant(""), Usage(), is_claim=True)
