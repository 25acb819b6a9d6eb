"""A server's question to a person, and what counts as an answer to it."""

import mcp_types as types

from stepwell.kernel.format.values import Json, Value, as_text, storable
from stepwell.toolsets.mcp.failures import MCPFailure
from stepwell.toolsets.mcp.json_text import parse_if_json
from stepwell.toolsets.mcp.schemas.schema import Schema
from stepwell.toolsets.mcp.secrets.masking import Mask
from stepwell.toolsets.mcp.target import Target

MAX_QUESTION_CHARACTERS = 8000
_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


class Form(Value, frozen=True):
    """A server's question. It is stored, so the secrets in it are already masked."""

    message: str
    schema: dict[str, Json]

    def respond(self, answer: Json) -> dict[str, Json]:
        """Turns a person's answer into the server's response. Raises ValueError, in words for that person."""
        fields = self.schema["properties"]
        if not fields and not isinstance(answer, dict):
            return {"action": "accept", "content": {}} if yes_or_no(answer) else {"action": "decline"}
        content = Schema(self.schema, Mask(())).complete(self._by_field(answer))
        if unknown := sorted(content.keys() - fields.keys()):
            raise ValueError(f"there is no field {unknown[0]!r:.80}")
        content = {name: value for name, value in content.items() if value is not None}
        try:
            types.ElicitResult(action="accept", content=content)
        except ValueError:
            raise ValueError("each field takes text, a number, true or false, or a list of texts") from None
        return {"action": "accept", "content": content}

    def _by_field(self, answer: Json) -> dict[str, Json]:
        """Turns a plain answer, such as `yes` or `3`, into an object with the form's field."""
        if isinstance(answer, dict):
            return answer
        fields = self.schema["properties"]
        needed = list(fields) if len(fields) == 1 else self.schema.get("required", [])
        if len(fields) > 1 and isinstance(parsed := parse_if_json(answer), dict):
            return parsed
        if len(needed) != 1:
            raise ValueError(f"give a JSON object with the fields {', '.join(fields)}")
        field = fields.get(needed[0])
        kind = field.get("type") if isinstance(field, dict) else None
        if kind == "boolean":
            answer = yes_or_no(answer)
        elif kind in ("number", "integer"):
            answer = parse_if_json(answer)
        elif kind == "array" and isinstance(answer := parse_if_json(answer), str):
            answer = [item.strip() for item in answer.split(",")]
        elif kind == "string" and isinstance(answer, int | float):
            answer = as_text(answer)
        return {needed[0]: answer}


def read(target: Target, request: object) -> Form:
    if not isinstance(request, types.ElicitRequestFormParams):
        raise MCPFailure(f"{target.label} asked for something other than a form, which is not supported.")
    try:
        schema = Schema(request.requested_schema, target.mask)
    except ValueError as error:
        raise MCPFailure(f"{target.label} asked a question, but {error}.") from None
    return Form(target.mask.text(request.message, MAX_QUESTION_CHARACTERS), storable(schema.shown))


def yes_or_no(answer: Json) -> bool:
    if (found := _YES_OR_NO.get(as_text(answer).strip().lower())) is None:
        raise ValueError("say yes or no")
    return found
