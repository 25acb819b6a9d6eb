"""Puts a pending item to the person at the editor, and reads their decision."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
from acp import RequestError
from acp import schema as s
from pydantic import ValidationError

from stepwell.acp import markdown
from stepwell.acp.cards import Cards
from stepwell.acp.editor import Editor, content
from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny, Pending, Retry
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import votes

log = logging.getLogger("stepwell")
Undecided = Literal["cancelled", "unanswered"]
_TOOK_EFFECT = "A person confirmed that the call took effect."
_FIELD_TYPES = ("string", "number", "integer", "boolean")


def takes_words(item: Pending) -> bool:
    return item.kind in ("question", "frontend_tool")


class Asker:
    def __init__(self, editor: Editor, cards: Cards, by: str | None) -> None:
        self._editor, self._cards, self.by = editor, cards, by

    async def ask(self, item: Pending) -> Decision | Undecided:
        try:
            return await (self._with_a_form(item) if takes_words(item) else self._with_options(item))
        except (RequestError, ValidationError) as error:
            log.warning("The editor did not ask about %s: %s", item.id, error)
            return "unanswered"

    def _options(self, item: Pending) -> dict[str, tuple[str, s.PermissionOptionKind, Decision]]:
        deny = Deny(item.id, by=self.by)
        if item.kind == "approval":
            always = Approve(item.id, by=self.by, always=True)
            options: dict[str, tuple[str, s.PermissionOptionKind, Decision]] = {
                "approve": ("Allow once", "allow_once", Approve(item.id, by=self.by)),
                "always": ("Always allow this tool in this session", "allow_always", always),
                "deny": ("Reject", "reject_once", deny),
            }
            if not votes.may_grant(item, self.by):
                del options["always"]
            return options
        # An editor may be set to allow everything, which must not repeat a call or vouch for it. So no option
        # here allows, and the harmless one is first.
        return {
            "deny": ("Leave it unknown", "reject_once", deny),
            "answer": ("It took effect", "reject_once", Answer(item.id, _TOOK_EFFECT, by=self.by)),
            "retry": ("Run it again", "reject_once", Retry(item.id, by=self.by)),
        }

    async def _with_options(self, item: Pending) -> Decision | Undecided:
        editor, cards = self._editor, self._cards
        fields: dict[str, Any] = {"title": f"Approve {markdown.span(item.subject)}", "kind": "other"}
        if item.tool:
            fields = cards.describe(item.tool, item.arguments, "" if item.thread == item.root else item.agent)
        if item.kind == "uncertain":
            fields["title"] = f"Outcome unknown: {fields['title']}"
        # A milestone and a paused reply have no call, and the calls of a large map are not shown.
        is_extra = item.call_id not in cards.unfinished
        id = editor.new_id() if is_extra else item.call_id
        await cards.open(id, **fields)
        card = s.ToolCallUpdate(tool_call_id=id, status="pending", content=[content(_facts(item))], **fields)
        options = self._options(item)
        offered = [s.PermissionOption(option_id=key, name=x[0], kind=x[1]) for key, x in options.items()]
        decision = None
        try:
            outcome = (await editor.connection.request_permission(editor.thread, card, offered)).outcome
            if not isinstance(outcome, s.AllowedOutcome):
                return "cancelled"
            decision = options[outcome.option_id][2] if outcome.option_id in options else None
            return decision or "unanswered"
        finally:
            if is_extra:
                await cards.close(id, is_success=not isinstance(decision, Deny | None))

    def needs_a_message(self, item: Pending) -> bool:
        """Whether the editor has no other way to ask for it."""
        return takes_words(item) and self._form_for(item)[0] is None

    def _form_for(self, item: Pending) -> tuple[s.ElicitationSchema | None, str | None]:
        return _form(item.schema) if self._editor.has_forms and item.kind == "question" else (None, None)

    async def _with_a_form(self, item: Pending) -> Decision | Undecided:
        editor = self._editor
        form, field = self._form_for(item)
        if form is None:
            return "unanswered"
        call_id = item.call_id if item.call_id in self._cards.unfinished else None
        mode = s.ElicitationFormSessionMode(
            session_id=editor.thread, tool_call_id=call_id, requested_schema=form
        )
        response = await editor.connection.create_elicitation(f"{item.tool} asks: {item.reason}", mode)
        if isinstance(response, s.DeclineElicitationResponse):
            return Deny(item.id, by=self.by)
        values = (response.content or {}) if isinstance(response, s.AcceptElicitationResponse) else None
        if values is None or (field and field not in values):
            return "unanswered"
        return Answer(item.id, values[field] if field else values, by=self.by)

    async def ask_in_words(self, item: Pending) -> None:
        """The turn ends after this, and `answer` reads the next message."""
        asker = markdown.span(item.tool if item.thread == item.root else f"{item.agent}: {item.tool}")
        if item.kind == "question":
            said = [f"{asker} asks:", markdown.exact_block(item.reason)]
        else:
            said = [f"{asker} needs its result, for these arguments:", markdown.json_block(item.arguments)]
        if item.schema:
            said += ["The answer should fit this schema:", markdown.json_block(item.schema)]
        said.append("Your next message is the answer. Send `/decline` to give none.")
        await self._editor.say("\n\n".join(said))

    async def tell_of_others(self, items: Sequence[Pending], *, takes_asides: bool) -> None:
        said = ["The run waits for someone else, who can decide with `stepwell approve ID`."]
        for item in items:
            said += [f"{markdown.span(item.subject)}, with the id {markdown.span(item.id)}:", _facts(item)]
        asides = "Meanwhile your messages are answered on the side. " if takes_asides else ""
        await self._editor.say("\n\n".join([*said, f"{asides}Send `/continue` to look again."]))

    def answer(self, item: Pending, words: str) -> Answer:
        value: Json = words
        if item.schema and item.schema.get("type") != "string":
            with suppress(msgspec.DecodeError, RecursionError):  # The tool checks the answer itself.
                value = msgspec.json.decode(words)
        return Answer(item.id, value, by=self.by)


def _facts(item: Pending) -> str:
    said = [markdown.exact_block(item.reason)] if item.reason else []
    if item.kind == "uncertain":
        said.append("Find out whether it took effect before you choose.")
    if item.untrusted:
        said.append(f"Untrusted sources: {', '.join(map(markdown.span, item.untrusted))}")
    if item.votes:
        said.append(f"Approved so far by {', '.join(map(markdown.span, item.votes))}.")
    said += [f"It needs {markdown.span(phrase)}." for phrase in votes.still_needed(item)]
    if item.command:
        said += ["Command:", markdown.exact_block(item.command)]
    if item.about:
        for name, value in item.arguments.items():
            shown = markdown.exact_block(value) if isinstance(value, str) else markdown.json_block(value)
            said += [f"{name.capitalize()}:", shown]
    elif item.arguments or item.tool:
        said += ["Arguments:" if item.tool else "What waits:", markdown.json_block(item.arguments)]
    return "\n\n".join(said)


def _form(schema: dict[str, Json] | None) -> tuple[s.ElicitationSchema | None, str | None]:
    """The form, if one can hold the answer, and its only field, if the answer is not an object."""
    schema, field = schema or {"type": "string"}, None
    if schema.get("type") != "object":
        field = "answer"
        schema = {"properties": {field: schema}, "required": [field]}
    properties = schema.get("properties")
    if not (isinstance(properties, dict) and properties and all(map(_is_a_field, properties.values()))):
        return None, None
    try:
        given = {"properties": properties, "required": schema.get("required")}
        return s.ElicitationSchema.model_validate(given), field
    except ValidationError:
        return None, None


def _is_a_field(schema: Json) -> bool:
    """A form's only kind of list is a choice among fixed texts."""
    if not isinstance(schema, dict):
        return False
    items = schema.get("items")
    return schema.get("type") in _FIELD_TYPES or (isinstance(items, dict) and "enum" in items)
