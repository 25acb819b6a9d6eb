"""Packs archived pages into compressed blocks, since the journal has their texts too.

Every page has a row. A block is the body of its first page's row, and the body of each other row is only its
distance from that one, in digits. A page that is alone is stored as plain JSON, as all were in format 1.
The pages of a block are in order. So dropping a thread's last pages never takes a block that another needs.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence

from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.memory import Page
from stepwell.stores.sql.database import Connection

_BLOCK_BYTES = 16_000
"""Reading one page inflates about this much."""
_ZLIB_START = b"x"


def pack(pages: Iterable[Page]) -> Iterator[bytes]:
    """Yield the body of each page's row. The rows must get consecutive keys."""
    lines: list[bytes] = []
    size, last = 0, (0, 0)
    for page in pages:
        if lines and (size > _BLOCK_BYTES or (page.turn, page.part) < last):
            yield from _bodies(lines)
            lines, size = [], 0
        lines.append(encode(page))
        size, last = size + len(lines[-1]), (page.turn, page.part)
    yield from _bodies(lines)


def _bodies(lines: list[bytes]) -> list[bytes]:
    if len(lines) < 2:
        return lines
    return [zlib.compress(b"\n".join(lines), 3), *(b"%d" % distance for distance in range(1, len(lines)))]


def unpack(db: Connection, rows: Sequence[tuple[int, bytes]]) -> Iterator[bytes]:
    """Yield the JSON of the page in each row, given its key and body. A damaged page comes out empty."""
    blocks: dict[int, list[bytes]] = {}
    for key, body in rows:
        if not isinstance(body, bytes) or not (body.isdigit() or body.startswith(_ZLIB_START)):
            yield body
            continue
        distance = int(body[:9]) if body.isdigit() else 0
        if (first := key - distance) not in blocks:
            row = db.execute("SELECT body FROM pages WHERE key = ?", (first,)).fetchone()
            try:
                blocks[first] = zlib.decompress(row[0]).split(b"\n")
            except (zlib.error, TypeError):
                blocks[first] = []
        yield blocks[first][distance] if distance < len(blocks[first]) else b""
