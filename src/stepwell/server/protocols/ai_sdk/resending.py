"""A message that has been sent before: a repeat, an edit, or a request for another answer."""

from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import digest
from stepwell.runtime.queries import RunInfo, ThreadView, status
from stepwell.server import revisions, submission
from stepwell.server.caller import Caller
from stepwell.server.limits import REPEAT_SECONDS
from stepwell.server.problems import Problem
from stepwell.server.protocols.ai_sdk.history import ADAPTER, Chat, UIMessage
from stepwell.server.revisions import Story


async def answer(
    caller: Caller, view: ThreadView, agent: str, chat: Chat, tail: list[UIMessage], story: Story
) -> str:
    """The run that answers `tail[0]`, which is the newest of the user's messages that end the history."""
    last, current, redaction = tail[0], story.current, caller.server.redaction_of(agent)
    fingerprint = await last.fingerprint(redaction)
    # Earlier releases kept only the fingerprint of a request's last message, as its dispatch id.
    said = [x or y.request.dispatch_id for x, y in zip(story.fingerprints, story.versions, strict=True)]
    is_named, is_same = chat.message_id is not None, fingerprint == said[-1]
    if is_same and not current.is_dropped:
        if not chat.regenerates or _is_repeat(caller, view, chat, story):
            return current.run_ids[-1]
        if retried := await retry(caller, view, await caller.queries.run(current.run_ids[-1])):
            return retried
    elif not chat.is_resent:
        raise revisions.taken_back() if fingerprint in said else not_an_edit()
    elif fingerprint in said and not (chat.regenerates and (is_same or chat.message_id == last.id)):
        raise revisions.taken_back()  # A page that has missed an edit sends just this when it reconnects.
    if story.later and not is_named:
        raise Problem(409, "The thread has later messages than this chat shows. Reload the chat.")
    messages = story.messages({x.id: x.turn for x in tail if x.turn})
    return await story.send_anew(caller, await chat.request(agent, messages, last, redaction))


def not_an_edit() -> Problem:
    return Problem(409, "That message cannot be edited so. Name it in `messageId`, or send a new one.")


def _is_repeat(caller: Caller, view: ThreadView, chat: Chat, story: Story) -> bool:
    """Whether this request to regenerate has been acted on already.

    One that names the answer to replace is sure to tell. Any other is the same, byte for byte, as the one
    before it. It is new only if the client can have seen the end of the answer that the last one started.
    """
    current, run_ids = story.current, [run_id for x in story.versions for run_id in x.run_ids]
    if chat.message_id in run_ids:
        return chat.message_id != run_ids[-1]
    was_edited = len(current.run_ids) == 1 and len(set(story.fingerprints[-2:])) == 2
    if len(run_ids) == 1 or was_edited:
        return False
    is_recent = caller.queries.now() - current.changed_at < REPEAT_SECONDS
    waits = bool(current.started_seq) and status.of_tree(view) == "waiting"
    return (current.lost_its_caller and is_recent) or not (current.has_ended or waits)


async def retry(caller: Caller, view: ThreadView, run: RunInfo) -> str | None:
    """If the thread's last run failed, a successor goes on from there, and so keeps what it had done."""
    if run.status != "failed" or view.run is None or view.run.id != run.id:
        return None
    again = RunRequest(continue_run_id=run.id, dispatch_id=run.dispatch_id, adapter=ADAPTER)
    return await submission.submit(caller, again, digest([ADAPTER, run.id]))
