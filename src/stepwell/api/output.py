"""`output_type`: the schema that a model is given, and the typed value that comes back."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pydantic_core
from msgspec.structs import replace

from stepwell.api.functions.signature import Bound
from stepwell.api.tool import Tool
from stepwell.errors import UsageError
from stepwell.kernel.format.run_result import FINAL_TOOL, Output, RunResult
from stepwell.kernel.format.values import Json

_OPENING = re.compile(r"\s*(?:```(?:json)?\s*)?(?=[{\[])")
_WRAPPER_IN_PATH = re.compile(r"(^|; )answer\.")


def _taking(output_type: Any) -> Callable[..., None]:
    def output(answer: Any) -> None: ...

    output.__annotations__ = {"answer": output_type}
    return output


def _plain(names: Iterable[str]) -> set[str]:
    """The schema may name a field in camel case, and the model in the field's own."""
    return {name.replace("_", "").lower() for name in names}


class OutputType:
    """An output type, which is validated as if it were the only argument of a tool.

    A provider takes only the schema of an object, so any other type is wrapped as `{"answer": ...}`.
    """

    def __init__(self, output_type: Any, label: str = "output_type") -> None:
        try:
            self._tool = Tool(_taking(output_type), name=FINAL_TOOL)
        except UsageError as error:
            raise UsageError(
                f"{label}={output_type!r} has no JSON Schema. Use JSON types, enums, pydantic models, "
                "dataclasses or TypedDicts."
            ) from error
        wrapper = self._tool.spec.schema.parameters
        definitions, inner = dict(wrapper.get("$defs", {})), wrapper["properties"]["answer"]
        name = inner.get("$ref", "").rpartition("/")[2]
        inner = definitions.get(name, inner)
        self.is_wrapped = not (inner.get("type") == "object" and inner.get("properties"))
        if repr(definitions).count(f"'#/$defs/{name}'") == 0:  # Keep the definition if it refers to itself.
            definitions.pop(name, None)
        choices = [
            wrapper.get("$defs", {}).get(x.get("$ref", "").rpartition("/")[2], x)
            for x in inner.get("anyOf", [inner])
        ]
        self._fields = {name for choice in choices for name in choice.get("properties", ())}
        self.schema: dict[str, Json] = (
            wrapper if self.is_wrapped else inner | ({"$defs": definitions} if definitions else {})
        )

    def bind(
        self, written: dict[str, Json], expected: dict[str, Json] | None = None, text: str = ""
    ) -> Bound:
        """Validate an answer. Raise ValueError, with a message for the model, if it is invalid."""
        is_whole = self.is_wrapped and list(written) == ["answer"]
        try:
            if is_whole:
                return self._tool.bind(written, expected, text)
            return self._tool.bind({"answer": written}, expected, text and f'{{"answer":{text}}}')
        except ValueError as error:
            raise ValueError(str(error) if is_whole else _WRAPPER_IN_PATH.sub(r"\1", str(error))) from None

    def read(
        self, written: dict[str, Json], expected: dict[str, Json] | None = None, text: str = ""
    ) -> Bound:
        """Like `bind`, but for a model's answer.

        If its only key is "answer", the model may have left the wrapper out, or added one.
        """
        is_one = list(written) == ["answer"]
        try:
            given = written["answer"] if is_one and self.is_wrapped else written
            return self._unless_hollow(given, self.bind(written, expected, text))
        except ValueError:
            with suppress(ValueError):
                if is_one and self.is_wrapped:
                    bound = self.bind({"answer": written}, expected, text and f'{{"answer":{text}}}')
                    return self._unless_hollow(written, bound)
                if is_one and isinstance(written["answer"], dict) and "answer" not in self._fields:
                    return self._unless_hollow(written["answer"], self._tool.bind(written, expected, text))
            raise

    def _unless_hollow(self, given: Json, bound: Bound) -> Bound:
        """A type whose fields all have defaults would take any object for an empty answer."""
        if not (
            self._fields
            and isinstance(given, dict)
            and given
            and _plain(self._fields).isdisjoint(_plain(given))
        ):
            return bound
        try:
            empty, again = (self._tool.bind({"answer": {}}, None).json["answer"] for _ in range(2))
        except ValueError:
            return bound
        got = bound.json["answer"]
        if not (isinstance(got, dict) and isinstance(empty, dict)):
            return bound
        drawn = {name for name in empty if empty[name] != again[name]}  # Such as a new id.
        if all(got.get(name) == empty.get(name) for name in got.keys() - drawn):
            raise ValueError(f"it has none of the fields {', '.join(sorted(self._fields))}")
        return bound

    def attach(self, result: RunResult[Any]) -> RunResult[Any]:
        """Give a stored answer its type.

        An answer that no longer fits the type, after a deploy, stays JSON.
        """
        if (stored := result.answer) is None:
            return result
        try:
            return replace(result, typed=self.typed(stored))
        except (ValueError, TypeError):
            return result

    def typed(self, stored: Output) -> Any:
        expected = {"answer": stored.value}
        as_stored = expected if self.is_wrapped else stored.value
        return self.read(as_stored if stored.written is None else stored.written, expected).values["answer"]

    def partial(self, text: str) -> Json:
        """Return what can be read of an unfinished answer, as plain JSON, or None if nothing can."""
        if not (opening := _OPENING.match(text)):
            return None
        body = text[opening.end() :].rstrip("`\n")
        try:
            value = pydantic_core.from_json(body, allow_inf_nan=False, allow_partial="trailing-strings")
        except ValueError:
            return None
        if isinstance(value, dict):
            return value.get("answer") if self.is_wrapped else value
        return value if self.is_wrapped else None
