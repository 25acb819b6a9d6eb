"""`${node.key}` in a node's input. Alone in a string it keeps its JSON type; among other text it is text.

Values are put in once and never read again, so nothing that a tool or a model returns can be a binding.
"""

import re
from collections.abc import Callable, Iterator

from stepwell.kernel.format.graph import MAX_VALUE_BYTES, NodeOutcome
from stepwell.kernel.format.values import Json, as_text, canonical

_BINDING = re.compile(r"\$\{([^{}]*)\}")
_INDEX = re.compile("-?[0-9]{1,9}")
_DOLLAR = "$"
"""`${$}` is the sign itself. `$$` would not do, since a price may stand before a binding."""


class Unbound(ValueError):
    """A binding has no value."""


def literal(value: Json) -> Json:
    """The template that gives just this value."""
    return _map_texts(value, lambda text: text.replace("${", "${$}{"))


def names(template: Json) -> Iterator[str]:
    if isinstance(template, str):
        yield from (found[1] for found in _BINDING.finditer(template) if found[1] != _DOLLAR)
    elif isinstance(template, dict | list | tuple):
        for item in template.values() if isinstance(template, dict) else template:
            yield from names(item)


def is_whole(template: Json) -> bool:
    return isinstance(template, str) and [f"${{{name}}}" for name in names(template)] == [template]


def head(name: str) -> str:
    return name.partition(".")[0]


def render(template: Json, value_of: Callable[[str], Json]) -> Json:
    """Raises `Unbound`, also before a short template has made something huge."""
    room, is_built = MAX_VALUE_BYTES, not is_whole(template)

    def value(found: re.Match[str]) -> Json:
        nonlocal room
        bound = _DOLLAR if found[1] == _DOLLAR else value_of(found[1])
        if is_built and (room := room - len(canonical(bound))) < 0:
            raise Unbound(f"Its bindings come to over {MAX_VALUE_BYTES:,} bytes. Pass less.")
        return bound

    def fill(text: str) -> Json:
        whole = _BINDING.fullmatch(text)
        return value(whole) if whole else _BINDING.sub(lambda found: as_text(value(found)), text)

    return _map_texts(template, fill)


def _map_texts(value: Json, change: Callable[[str], Json]) -> Json:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _items(value: Json) -> list[Json]:
    """A row with named columns is an object, and keeps their order. One keyed by numbers is no row."""
    if isinstance(value, dict) and not any(map(_INDEX.fullmatch, value)):
        return list(value.values())
    return value if isinstance(value, list) else []


def read(name: str, source: NodeOutcome) -> Json:
    """The first key is one of the source's exports, or else a field of its output."""
    path = name.split(".")[1:]
    value = source.exports if path and path[0] in source.exports else source.output
    for key in path:
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif _INDEX.fullmatch(key) and -len(items := _items(value)) <= int(key) < len(items):
            value = items[int(key)]
        else:
            raise Unbound(f"${{{name}}} has no value: there is no {key!r} in {as_text(value):.200}")
    return value
