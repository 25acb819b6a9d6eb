"""Applies an agent's `Redact` to what enters its thread, and to what goes to its model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from stepwell.api import team
from stepwell.api.agent import AgentSpec
from stepwell.api.redaction import Redactor, redactor_of
from stepwell.errors import UsageError
from stepwell.files.storing import Contents
from stepwell.kernel import inputs as i
from stepwell.kernel.core.state import State
from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.messages import (
    File,
    Image,
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    parse_arguments,
    without_opaque_blocks,
)
from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import as_text, canonical, clean
from stepwell.runtime.performers.tools.result_values import redacted
from stepwell.stores.protocol import ThreadView

Agents = Mapping[str, AgentSpec[Any]]


def for_run(agents: Agents, request: RunRequest) -> Redactor | None:
    return for_agent(agents, request.agent_id or "", request)


def for_agent(agents: Agents, agent: str, request: RunRequest) -> Redactor | None:
    names = [agent, *request._agents_above]
    return redactor_of(agents[name] for name in names if name in agents)


def for_thread(agents: Agents, view: ThreadView | None, agent: str | None = None) -> Redactor | None:
    """For text that is sent from outside. A child may be below any of the team, so it gets all of theirs.

    Raises UsageError if the thread is known to redact, and this process lacks the code for that.
    """
    top = view.details.top_agent if view else None
    names = [name for name in (agent, top, view.info.agent if view else None) if name is not None]
    here = [agents[name] for name in names or list(agents)[:1] if name in agents]
    if view:
        require_agent(agents, view)
    return redactor_of(team.roster(here).values() if top is not None else here)


def require_agent(agents: Agents, view: ThreadView) -> None:
    if view.details.redacts and view.details.needs not in agents:
        raise UsageError(
            f"The agent of thread {view.info.id!r} redacts what it is sent, so only a process that has "
            f"it can send text there. Give this runtime the agent {view.details.needs!r}."
        )


async def before_posting(agents: Agents, view: ThreadView | None, item: i.MailItem) -> i.MailItem:
    redact = for_thread(agents, view)
    return await redact.run(lambda: in_mail(item, redact), is_large=True) if redact else item


async def of_cancel(agents: Agents, view: ThreadView | None, cancel: i.Cancel) -> i.MailItem:
    """A cancel is never refused. If its reason cannot be redacted, that is left out."""
    try:
        return await before_posting(agents, view, cancel) if view else cancel
    except UsageError:
        return replace(cancel, reason=None)


def has_text(request: RunRequest) -> bool:
    return request.has_task or bool(request._as_sent) or any(map(_says_something, request.decisions))


def _says_something(decision: object) -> bool:
    return any(
        getattr(decision, name, None) is not None for name in ("value", "reason", "arguments", "matching")
    )


def in_request(request: RunRequest, redact: Redactor) -> RunRequest:
    return replace(
        request,
        messages=in_messages(request.turns, redact),
        input=redacted(request.input, redact),
        decisions=[_in_decision(decision, redact) for decision in request.decisions],
        _as_sent=request._as_sent if _is_clean(request._as_sent, redact) else "",
    )


def _is_clean(json_text: str, redact: Redactor) -> bool:
    return _in_json_text(json_text, redact) == json_text


def _in_decision(decision: Decision, redact: Redactor) -> Decision:
    match decision:
        case Answer():
            return replace(decision, value=redacted(decision.value, redact))
        case Deny(reason=str(reason)):
            return replace(decision, reason=redact(reason))
        case Approve(arguments=arguments, matching=matching):
            if canonical(redacted([arguments, matching], redact)) != canonical([arguments, matching]):
                raise UsageError(
                    f"The arguments for {decision.id} hold what must not be stored. Leave it out."
                )
    return decision


def on_arrival(item: i.MailItem, agents: Agents, state: State) -> i.MailItem:
    """Mail may come from another thread, or from a process that lacks the agent.

    Its sender has gone, and all later mail stands behind it. So a text on which a detector fails is hidden.
    """
    if isinstance(item, i.Requested):
        names = (item.request.agent_id, state.agent, item.default_agent)
        agent = next(name for name in names if name is not None)
        redact = for_agent(agents, agent, item.request)
    else:
        latest = state.run or state.last
        redact = for_run(agents, latest.request) if latest and state.profile.redacts else None
    return in_mail(item, Redactor((redact.or_hidden,))) if redact else item


def in_mail(item: i.MailItem, redact: Redactor) -> i.MailItem:
    match item:
        case i.Requested():
            return replace(item, request=in_request(item.request, redact))
        case i.AddMessages():
            return replace(item, messages=in_messages(item.messages, redact))
        case i.Notice():
            return replace(item, text=redact(item.text))
        case i.AsideEnded():
            return replace(item, question=redact(item.question), answer=redact(item.answer))
        case i.Signalled():
            return replace(item, value=redacted(item.value, redact))
        case i.Cancel(reason=str(reason)):
            return replace(item, reason=redact(reason))
    return item


def in_messages(messages: Sequence[Message], redact: Redactor) -> tuple[Message, ...]:
    return tuple(in_message(message, redact) for message in messages)


def in_message(message: Message, redact: Redactor) -> Message:
    """The very same object if it has no match. A malformed one is left for validation to refuse."""
    if not (isinstance(message, Message) and isinstance(message.parts, tuple | list)):
        return message
    is_in_pieces = message.role == "assistant" and sum(isinstance(x, Text) for x in message.parts) > 1
    if is_in_pieces and (text := redact(message.text)) != message.text:  # A match may span two of them.
        rest = [x for x in message.parts if not isinstance(x, Text | ToolCall)]
        message = without_opaque_blocks(replace(message, parts=(*rest, Text(text), *message.calls)))
    sources = [x for x in message.parts if isinstance(x, ProviderBlock)], message.citations
    if any(sources) and not _is_clean(encode({"sources": sources}).decode(), redact):
        message = without_opaque_blocks(message)
    parts = tuple(_in_part(part, redact) for part in message.parts)
    return message if parts == tuple(message.parts) else replace(message, parts=parts)


def _in_part(part: Part, redact: Redactor) -> Part:
    match part:
        case Text(text=str(text)):
            citations = tuple(x for x in part.citations if _is_clean(encode(x).decode(), redact))
            return replace(part, text=redact(text), citations=citations)
        case Reasoning(text=str(text)):  # Its signed form holds the text too.
            return part if (kept := redact(text)) == text else Reasoning(kept)
        case ProviderBlock(text=str(text)):
            return replace(part, text=redact(text))
        case ToolCall(arguments=str(text)):
            return replace(part, arguments=_in_json_text(text, redact))
        case ToolResult(text=str(text)):
            attached = [_in_part(each, redact) for each in part.images]
            texts = [redact(text), *(x.text for x in attached if isinstance(x, Text))]
            kept_files = tuple(x for x in attached if isinstance(x, Image | File))
            return replace(part, text="\n".join(texts), images=kept_files)
        case Image(url=str(url)) if not url.startswith("data:") and redact(url) != url:
            return Text("[An image was left out, because of what its address holds.]")
        case File():
            return _in_file(part, redact)
    return part


def _in_json_text(text: str, redact: Redactor) -> str:
    """An escape may split a match, so JSON is read first."""
    try:
        value = parse_arguments(text)
    except ValueError:
        return redact(text)
    return text if (kept := redacted(value, redact)) == value else as_text(kept)


def _in_file(file: File, redact: Redactor) -> Part:
    """A file cannot be edited, so one with a match gives way to its redacted text."""
    if file.ref or file.url:  # It is stored already, or stays where it is.
        text, words = file.text, [file.name, file.url, file.text]
    else:
        taken = (contents := Contents()).take(file)
        assert isinstance(taken, File)
        text, words = contents.texts.get(taken._text_ref, ""), [contents.words(taken)]
    if _are_clean(words, redact):
        return file
    return Text(clean(redact(f"[The text of the file {file.name}]\n{text}")))


def _are_clean(texts: Iterable[str], redact: Redactor) -> bool:
    return all(redact(text) == text for text in texts)
