"""A workspace's changes, as a person reads them."""

from collections.abc import Mapping

from stepwell.cli.display import escaping
from stepwell.cli.display.terminal import Stream

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_MAX_NAMED = 5


def show(stream: Stream, diff: str, max_lines: int | None = None) -> int:
    """Returns how many lines it left out. Every character can be seen, since the reader is checking code."""
    lines, is_header = diff.split("\n")[:-1], True
    for line in lines[:max_lines]:
        is_header = line.startswith("diff ") or (is_header and not line.startswith("@"))
        text = "\t".join(map(escaping.exact, line.split("\t")))
        stream.line((text, "bold" if is_header else _STYLES.get(line[:1], "")))
    return len(lines) - len(lines[:max_lines])


def summary(changes: Mapping[str, str]) -> str:
    """As in "2 files changed, 1 added"."""
    kinds = list(changes.values())
    counts = [(kinds.count(kind), kind) for kind in ("changed", "added", "deleted") if kind in kinds]
    return ", ".join(
        f"{f'{number:,}' if index else escaping.count(number, 'file')} {kind}"
        for index, (number, kind) in enumerate(counts)
    )


def some_of(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(map(escaping.exact, paths[:_MAX_NAMED])) + more
