"""Turns a client's request into one that the host allows. The runtime decides whether the thread takes it."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from stepwell.api.team import heirs
from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel.format.messages import Attachment, File, Image, attachments
from stepwell.kernel.format.request import Origin, RunRequest
from stepwell.kernel.format.validation import MAX_FRONTEND_TOOLS, check_id
from stepwell.kernel.format.values import clean, digest
from stepwell.runtime.queries import ThreadInfo, ThreadView
from stepwell.runtime.queries.requests import is_structured
from stepwell.server.caller import Caller
from stepwell.server.limits import (
    MAX_BODY_VALUES,
    MAX_NEW_MESSAGES,
    MAX_QUEUED_REQUESTS,
    has_more_values,
)
from stepwell.server.problems import Problem

GUARDED_FIELDS = (
    "metadata",
    "limits",
    "overrides",
    "origin",
    "run_mode",
    "parent_run_id",
    "parent_thread_id",
)
IMAGE_PREFIXES = ("https://", "data:image/")
_FIELDS_OF_A_RESUME = ("thread_id", "agent_id", "continue_run_id", "retry_failed", "limits", "overrides")
_BLANK = RunRequest()


async def submit(
    caller: Caller,
    request: RunRequest,
    key: str | None,
    origin: Origin | None = None,
    *,
    must_exist: bool = False,
) -> str:
    check(caller, request)
    request = replace(request, origin=origin) if origin else request
    if request.session_id:
        request = replace(request, session_id=await caller.server.redaction.id(request.session_id))
    if key is None:
        return await _send(caller, request, must_exist)
    check_id("An idempotency key", key)
    hint, content = run_id_for(caller, key), await caller.server.redaction.digest_of(request)
    if not await _was_sent(caller, hint, content):
        try:
            hinted = replace(request, run_id_hint=hint, transport_request_id=content)
            return await _send(caller, hinted, must_exist)
        except (UsageError, ThreadBusy, Problem):  # Its twin may have come first, and changed the thread.
            if not await _was_sent(caller, hint, content):
                raise
    return hint


def run_id_for(caller: Caller, key: str) -> str:
    return f"run_{digest([caller.owner, key])}"


async def _was_sent(caller: Caller, run_id: str, content: str) -> bool:
    earlier = await caller.queries.find_run(run_id)
    if earlier and earlier.transport_request_id != content:
        raise Problem(422, "This idempotency key was used for another request. Give each its own.")
    return earlier is not None


async def _send(caller: Caller, request: RunRequest, must_exist: bool) -> str:
    if must_exist:
        if request.thread_id is None:
            raise Problem(422, "`must_exist` is about a thread. Give `thread` too.")
        await caller.thread(request.thread_id)
    request, _ = await allowed(caller, request)
    return await caller.runtime.submit_within(request, MAX_QUEUED_REQUESTS, caller.server.caps, must_exist)


async def allowed(caller: Caller, request: RunRequest) -> tuple[RunRequest, ThreadInfo]:
    """A request that has passed `check`, as this principal may send it, and the thread as it was judged."""
    view = await _target(caller, request)
    agent = _addressee(caller, request.agent_id, view)
    thread = view.info.id if view else request.thread_id and await caller.new_id(request.thread_id)
    info = view.info if view else ThreadInfo(id=thread or "", owner=caller.owner)
    info = replace(info, agent=agent or info.agent)
    await caller.require("run", info)
    if view is None and not await caller.may("read", info):
        raise Problem(403, f"{caller.principal.id!r} lacks the right 'read' on this thread.")
    request = replace(
        request, thread_id=thread, agent_id=agent, owner=info.owner, **await _lineage(caller, request)
    )
    request = await _fitted_to_run(caller, request, view)
    request = _with_input(caller, request, info.agent)
    return replace(request, _senders=(caller.principal.id,)), info


def runs_workflow(caller: Caller, view: ThreadView | None) -> bool:
    agent = view and caller.server.roster.get(view.info.agent or "")
    return bool(view and agent and agent.graph and (view.queued or (view.run and not view.run.ended_seq)))


async def may_steer(caller: Caller, view: ThreadView) -> bool:
    """Whether a plain message from this principal, over this API, has the terms of the unfinished run."""
    if view.run is None or view.run.ended_seq or view.info.parent or runs_workflow(caller, view):
        return False
    if (theirs := await caller.queries.request_of(view.run, view)) is None:
        return False
    is_own = caller.owner is not None and view.info.owner == caller.owner
    ours = ("http", _BLANK.origin, _BLANK.run_mode, caller.principal.metadata if is_own else theirs.metadata)
    return (theirs.adapter, theirs.origin, theirs.run_mode, theirs.metadata) == ours


def check(caller: Caller, request: RunRequest) -> None:
    if len(request.turns) > MAX_NEW_MESSAGES:
        raise Problem(413, f"A request may have {MAX_NEW_MESSAGES} new messages. Send fewer.")
    if request.decisions:
        raise TypeError("Decisions go through `decide`, which checks the right to make them.")
    for name in GUARDED_FIELDS:
        if getattr(request, name) != getattr(_BLANK, name) and name not in caller.server.client_may_set:
            raise Problem(
                403, f"A client may not set `{name}` here. The host can allow it in `client_may_set`."
            )
    if request.run_mode == "internal_wake":
        raise Problem(403, "The run mode 'internal_wake' is the runtime's own. Choose another.")
    if len(request.frontend_tools) > MAX_FRONTEND_TOOLS:
        raise Problem(413, f"A request may have {MAX_FRONTEND_TOOLS} frontend tools. Send fewer.")
    for attachment in attachments(request.turns):
        _check_attachment(attachment)


def _check_attachment(given: Attachment) -> None:
    if isinstance(given, Image):
        if not given.url.startswith(IMAGE_PREFIXES):
            raise Problem(422, "An image must be an https address, or a `data:image/...` URL.")
        return
    # Every other field is the store's to fill in, so a client cannot refer to what a thread has stored.
    own = File(name=given.name, media_type=given.media_type, url=given.url, data=given.data)
    if given != replace(own, size=len(given.data)) or (given.url and not given.url.startswith("https://")):
        raise Problem(422, "A file must be an https address, or hold its own data.")


async def _target(caller: Caller, request: RunRequest) -> ThreadView | None:
    view = await caller.find(request.thread_id) if request.thread_id is not None else None
    if request.continue_run_id is not None:
        _, its = await caller.run(request.continue_run_id)
        if request.thread_id is not None and (view is None or view.info.id != its.info.id):
            raise Problem(422, "That run is not of that thread. Give just one of them.")
        view = its
    if view and view.info.root:
        raise Problem(422, f"That thread is a child. Send this to thread {view.info.root!r}.")
    return view


def _addressee(caller: Caller, name: str | None, view: ThreadView | None) -> str | None:
    """None leaves the thread with the agent that it has, which may be one that it was handed over to."""
    current = view.info.agent if view else None
    if current is None:
        return caller.agent(name).name
    if current in heirs(caller.server.agents.values() if name is None else [caller.agent(name)]):
        return None
    if name is None:
        raise Problem(422, f"The thread's agent {current!r} is not served here. Name one that is.")
    return name


def _with_input(caller: Caller, request: RunRequest, name: str | None) -> RunRequest:
    agent = caller.server.roster.get(name or "")
    if not (request.turns and agent and (agent.graph or agent.input_type)):
        return request
    text = request.turns[-1].text  # The gate counted it as one value.
    if is_structured(text) and has_more_values(clean(text).encode(), MAX_BODY_VALUES):
        raise Problem(413, f"An input may have {MAX_BODY_VALUES:,} JSON values. Send fewer.")
    return agent.with_text_as_input(request)


async def _lineage(caller: Caller, request: RunRequest) -> dict[str, str]:
    """A run's result goes to its parent as a message, so this needs the right to write there."""
    if request.parent_run_id:
        await caller.run(request.parent_run_id, "run")
    parent = request.parent_thread_id and await caller.thread(request.parent_thread_id, "run")
    return {"parent_thread_id": parent.info.id} if parent else {}


async def _fitted_to_run(caller: Caller, request: RunRequest, view: ThreadView | None) -> RunRequest:
    """No client may change how an existing run was set up, or put words into one that another set up."""
    if view and not request.has_task and (view.run or view.queued):
        starts_one = view.details.status not in ("running", "waiting") and not view.queued
        names = _FIELDS_OF_A_RESUME + (
            ("run_id_hint", "transport_request_id", "dispatch_id") if starts_one else ()
        )
        ours = {name: value for name, value in caller.principal.metadata.items() if name in request.metadata}
        return replace(
            RunRequest(**{name: getattr(request, name) for name in names}),
            metadata={**request.metadata, **ours},
        )
    if view and request.continue_run_id:
        last = await caller.queries.latest_request(view, has_ended=True)
        if not (await caller.queries.run(request.continue_run_id)).ended_seq:
            request = replace(request, continue_run_id=None, on_busy="steer")
        elif caller.owner and last and (last.adapter, last.origin) != (request.adapter, request.origin):
            raise Problem(403, "That run was started on other terms. Continue it with no input.")
    return replace(request, metadata=await _metadata(caller, request, view))


async def _metadata(caller: Caller, request: RunRequest, view: ThreadView | None) -> Mapping[str, Any]:
    """Whoever writes in another's thread takes its metadata, or memories would cross between them."""
    if view is None or (caller.owner is not None and view.info.owner == caller.owner):
        return {**request.metadata, **caller.principal.metadata}
    latest = await caller.queries.latest_request(view)
    return {**(latest.metadata if latest else {}), **request.metadata}
