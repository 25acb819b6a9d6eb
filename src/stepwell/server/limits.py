"""What one client may ask of a server. `docs/reference/limits.md` has the same as a table."""

import re

from stepwell.runtime.queries import Caps

MAX_BODY_BYTES = 32_000_000
"""In base64, that holds files of nearly 24 MB."""
MAX_INLINE_FILE_BYTES = 256_000
"""A larger file of a call's result goes to a chat client as a link."""
MAX_BODY_SECONDS = 60
MAX_NESTING = 64
MAX_BODY_VALUES = 50_000
MAX_A2A_BODY_VALUES = 10_000
"""Validating each takes the event loop's time, and most of all as protobuf."""
MAX_MARKDOWN_TEXTS = 100
MAX_MARKDOWN_CHARACTERS = 100_000
MAX_MARKDOWN_TOKENS = 50_000
"""Of the blocks of all texts in a request. A table's cell has three."""
MAX_MARKDOWN_DEPTH = 32
MAX_NEW_MESSAGES = 100
MAX_QUEUED_REQUESTS = 32
DEFAULT_CAPS = Caps(backlog=200, threads_per_minute=300)
"""These hold for each owner, unless `set_caps` has given other numbers."""
MAX_SCHEDULES = 20
"""Of one owner, with those that the host made."""
SHORTEST_INTERVAL_SECONDS = 60
"""No cron expression is more frequent either."""
MAX_CLIENT_ID_CHARACTERS = 128
MAX_OPEN_STREAMS = 10_000
MAX_PAGE = 1000
MAX_ITEMS_SCANNED = 10_000
"""For the totals of the inbox, or for one page of its history."""
MAX_WAIT_SECONDS = 300
REPEAT_SECONDS = 60
"""For this long after an answer that its client missed, the same request to regenerate gets that answer."""
SLOW_READER_SECONDS = 60

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.S)


def has_more_values(text: bytes, most: int) -> bool:
    """JSON values are counted before parsing, since parsing millions would itself hold up everyone."""
    return _marks(text) > most and _marks(_STRING.sub(b"", text, 2 * most + 1)) > most


def _marks(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
