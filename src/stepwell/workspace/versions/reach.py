"""Goes through all that some versions need, to export it or to check it."""

from collections.abc import AsyncIterator, Iterable

from stepwell.stores.protocol import Store
from stepwell.workspace.versions import codec
from stepwell.workspace.versions.repository import off_the_loop

_AT_ONCE = 16


async def bodies(store: Store, names: Iterable[str], seen: set[bytes]) -> AsyncIterator[bytes]:
    """Each content that is not in `seen`, after those that it links to. Raises UnreadableRecord."""
    stack: list[tuple[bytes, bytes, list[bytes]]] = [(b"", b"", [bytes.fromhex(name) for name in names])]
    while stack:
        name, body, todo = stack[-1]
        if not todo:
            stack.pop()
            if name and name not in seen:
                seen.add(name)
                yield body
            continue
        wanted = [each for each in dict.fromkeys(todo[-_AT_ONCE:]) if each not in seen]
        del todo[-_AT_ONCE:]
        found = await store.contents(wanted) if wanted else {}
        size = 4 * sum(map(len, found.values()))
        stack += await off_the_loop(size, lambda: [_checked(x, found.get(x)) for x in wanted])  # noqa: B023


def _checked(name: bytes, body: bytes | None) -> tuple[bytes, bytes, list[bytes]]:
    if body is None or (content := codec.from_body(body)).name != name:
        raise codec.damaged(name, "missing" if body is None else "damaged")
    return name, body, list(content.links)
