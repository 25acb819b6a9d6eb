"""Exports as JSON Lines. A thread is a header, its records, its mail, rows and texts, then a checksum.

The threads of a tree are together. A whole store has a header, its memories, its trees, then a checksum.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from stepwell.errors import UnreadableRecord, UsageError
from stepwell.kernel.codec import encode
from stepwell.kernel.memory import Memory, Page
from stepwell.kernel.standing import Standing
from stepwell.kernel.values import Tagged, content_digest, digest
from stepwell.stores.protocol import Chunk, Dump, Entry, PendingRow, RunInfo, ThreadInfo

EXPORT_FORMAT = 1


class Thread(Tagged, frozen=True):
    format: int
    info: ThreadInfo
    nonce: str
    epoch: int
    standing: Standing
    following: int = 0
    """How many more threads of its tree come after it."""


class Record(Tagged, frozen=True):
    seq: int
    epoch: int
    version: int
    checksum: int
    body: msgspec.Raw


class Mail(Tagged, frozen=True):
    body: msgspec.Raw


class Run(Tagged, frozen=True):
    row: RunInfo


class Item(Tagged, frozen=True):
    row: PendingRow


class Spooled(Tagged, frozen=True):
    ref: str
    number: int
    text: str


class Archived(Tagged, frozen=True):
    page: Page


class Demoted(Tagged, frozen=True):
    memory: Memory


class End(Tagged, frozen=True):
    """Without this, a file that was cut short would pass for a thread that never made its last calls."""

    checksum: str


class Store(Tagged, frozen=True):
    format: int


class Remembered(Tagged, frozen=True):
    memory: Memory
    checksum: str


class StoreEnd(Tagged, frozen=True):
    checksum: str
    """Of all the checksums before it, so that no whole tree or memory can go missing."""
    damaged: tuple[str, ...] = ()
    """Why anything was left out."""


_Content = Record | Mail | Run | Item | Spooled | Archived | Demoted
_Line = Thread | _Content | End | Store | Remembered | StoreEnd
_decode_line = msgspec.json.Decoder(_Line).decode
# Python's `splitlines` breaks at these three, though JSON allows them raw. They are read back below.
_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _text(line: Tagged) -> str:
    return encode(line).decode().translate(_ESCAPES) + "\n"


def _checksum(dump: Dump, following: int) -> str:
    return content_digest((dump, following) if following else dump)


class Writer:
    """Only a whole store has a `start`, memories and an `end`."""

    def __init__(self) -> None:
        self._total = ""

    def start(self) -> str:
        return _text(Store(EXPORT_FORMAT))

    def memory(self, memory: Memory) -> str:
        return self._counted(Remembered(memory, content_digest(memory)))

    def tree(self, dumps: Sequence[Dump]) -> Iterator[str]:
        for number, dump in enumerate(dumps, 1):
            following = len(dumps) - number
            lines: list[Tagged] = [
                Thread(EXPORT_FORMAT, dump.info, dump.nonce, dump.epoch, dump.standing, following)
            ]
            lines += [Record(*entry[:4], msgspec.Raw(entry.body)) for entry in dump.entries]
            lines += [Mail(msgspec.Raw(body)) for body in dump.mail]
            lines += [*map(Run, dump.runs), *map(Item, dump.pending)]
            lines += [Spooled(chunk.ref, chunk.number, chunk.text) for chunk in dump.chunks]
            lines += [*map(Archived, dump.pages), *map(Demoted, dump.demoted)]
            yield from map(_text, lines)
            yield self._counted(End(_checksum(dump, following)))

    def end(self, damaged: Iterable[str]) -> str:
        return _text(StoreEnd(self._total, tuple(damaged)))

    def _counted(self, line: End | Remembered) -> str:
        self._total = digest(self._total + line.checksum)
        return _text(line)


class Reader:
    """Takes lines one at a time, and gives each memory, and each tree as it ends."""

    def __init__(self) -> None:
        self.in_store = False
        self.is_empty = True
        self.damaged: list[str] = []
        self._dump: Dump | None = None
        self._tree: list[Dump] = []
        self._following = self._number = 0
        self._total = ""

    def read(self, text: str | bytes) -> list[Dump] | Memory | None:
        self._number += 1
        try:
            text = (text if isinstance(text, str) else text.decode()).lstrip("\ufeff").strip()
            line = _decode_line(text) if text else None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._refusal(f"is not part of a Stepwell export ({error})") from None
        if line is None:
            return None
        if isinstance(line, Thread | Store) and line.format != EXPORT_FORMAT:
            raise UnreadableRecord(
                f"Line {self._number} starts an export of format {line.format}. Upgrade Stepwell."
            )
        self.is_empty = False
        return self._take(line)

    def _take(self, line: _Line) -> list[Dump] | Memory | None:
        dump, is_between = self._dump, not (self._dump or self._tree)
        match line:
            case Store() if is_between and not self.in_store:
                self.in_store, self._total = True, ""
            case Remembered() if is_between and self.in_store:
                self._check(line.checksum, content_digest(line.memory), "holds a memory")
                return line.memory
            case StoreEnd() if is_between and self.in_store:
                self._check(line.checksum, self._total, "ends the store")
                self.in_store = False
                self.damaged += line.damaged
            case Thread() if is_between or (not dump and line.following == self._following - 1):
                self._dump = Dump(line.info, line.nonce, line.epoch, line.standing, [])
                self._following = line.following
            case End() if dump:
                self._check(line.checksum, _checksum(dump, self._following), f"ends thread {dump.info.id!r}")
                self._tree.append(dump)
                self._dump = None
                if not self._following:
                    tree, self._tree = self._tree, []
                    return tree
            case _ if dump and isinstance(line, _Content):
                _add(dump, line)
            case _:
                raise self._refusal("is out of place: lines are missing, added or moved")
        return None

    def _check(self, said: str, found: str, what: str) -> None:
        if said != found:
            raise self._refusal(
                f"{what}, whose checksum does not match: lines were changed, or are missing, added or moved"
            )
        self._total = digest(self._total + said)

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"Line {self._number} {problem}. Export it again.")

    def close(self) -> None:
        dump = self._tree[0] if self._tree else self._dump
        if dump or self.in_store:
            what = f"thread {dump.info.id!r}" if dump else "the store"
            raise UsageError(f"The export of {what} is cut short at line {self._number}. Export it again.")


def from_lines(lines: Iterable[str]) -> Iterator[Dump]:
    reader = Reader()
    for part in map(reader.read, lines):
        if isinstance(part, list):
            yield from part
    reader.close()


def _add(dump: Dump, line: _Content) -> None:
    match line:
        case Record():
            dump.entries.append(
                Entry(line.seq, line.epoch, line.version, line.checksum, _as_stored(line.body))
            )
        case Mail():
            dump.mail.append(_as_stored(line.body))
        case Run():
            dump.runs.append(line.row)
        case Item():
            dump.pending.append(line.row)
        case Spooled():
            dump.chunks.append(Chunk(dump.info.id, line.ref, line.number, line.text))
        case Archived():
            dump.pages.append(line.page)
        case Demoted():
            dump.demoted.append(line.memory)


def _as_stored(body: msgspec.Raw) -> bytes:
    """Undo any change of spacing or escapes, so that the checksum is of the bytes that were stored."""
    return encode(msgspec.json.decode(body))
