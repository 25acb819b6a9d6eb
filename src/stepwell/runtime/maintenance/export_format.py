"""The format of an export, which is JSON Lines.

The contents of workspaces come before the first tree that needs them, and are named by their hashes.
A thread is a header, then its records, mail, rows and texts, then a checksum. The threads of a tree come one
after another. A whole store is a header, then its memories, its owners' grants, its usage and its
accounts, then its trees, then its schedules, then a checksum.

JSON tools reorder keys and respell numbers, and `jsonb` refuses NUL. So whatever users, models and tools
wrote is carried as a string that holds JSON, which such tools leave alone. Format 1 had it as plain JSON.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from stepwell.errors import UnreadableRecord, UsageError
from stepwell.kernel.format.codec import decoder, encode
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.memory import Memory, Page
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.values import Tagged, Value, content_digest, digest
from stepwell.stores.protocol import (
    Account,
    Call,
    Chunk,
    Dump,
    Entry,
    PendingRow,
    RunInfo,
    Schedule,
    ThreadInfo,
)

T = TypeVar("T")
EXPORT_FORMAT = 2


class Thread(Tagged, frozen=True, tag="thread"):
    format: int
    info: ThreadInfo
    nonce: str
    epoch: int
    standing: msgspec.Raw
    following: int = 0
    """How many more threads of its tree come after it."""
    salt: str = ""


class Record(Tagged, frozen=True, tag="record"):
    seq: int
    epoch: int
    version: int
    checksum: int
    body: msgspec.Raw


class Mail(Tagged, frozen=True, tag="mail"):
    body: msgspec.Raw


class Run(Tagged, frozen=True, tag="run"):
    row: RunInfo


class Item(Tagged, frozen=True, tag="item"):
    row: msgspec.Raw


class Spooled(Tagged, frozen=True, tag="spooled"):
    ref: str
    number: int
    text: msgspec.Raw


class Archived(Tagged, frozen=True, tag="archived"):
    page: msgspec.Raw


class Demoted(Tagged, frozen=True, tag="demoted"):
    memory: msgspec.Raw


class Holds(Tagged, frozen=True, tag="holds"):
    names: list[str]


class Stored(Tagged, frozen=True, tag="content"):
    body: bytes


class End(Tagged, frozen=True, tag="end"):
    """Ends a thread. Without it, a cut-off file would pass for a thread that never made its last calls."""

    checksum: str


class Store(Tagged, frozen=True, tag="store"):
    format: int
    moved: bool = False
    """Whether the store was retired before the export, so that nothing has happened in it since."""
    moved_at: int = 0
    """When such an export began."""


class Remembered(Tagged, frozen=True, tag="remembered"):
    memory: msgspec.Raw
    checksum: str
    owner: str | None = None


class TreeGrant(Tagged, frozen=True, tag="tree_grant"):
    grant: msgspec.Raw


class OwnerGrant(Tagged, frozen=True, tag="owner_grant"):
    grant: msgspec.Raw
    checksum: str


class Used(Tagged, frozen=True, tag="usage"):
    calls: str
    checksum: str


class Accounted(Tagged, frozen=True, tag="accounts"):
    accounts: str
    checksum: str


class Scheduled(Tagged, frozen=True, tag="schedule"):
    schedule: str
    checksum: str


class StoreEnd(Tagged, frozen=True, tag="store_end"):
    checksum: str
    """A checksum of all the checksums before it, so that no whole tree or memory can go missing."""
    damaged: tuple[str, ...] = ()
    """The reason for each thing that was left out of the export."""


class Calls(Value, frozen=True):
    rows: list[Call]


class Accounts(Value, frozen=True):
    rows: list[Account]


class OwnedMemory(Value, frozen=True):
    memory: Memory
    owner: str | None
    """That of the thread which wrote it."""


Part = list[Dump] | OwnedMemory | Grant | Calls | Accounts | Schedule | bytes
_OfStore = Remembered | OwnerGrant | Used | Accounted | Scheduled
_Content = Record | Mail | Run | Item | Spooled | Archived | Demoted | Holds | TreeGrant
_Line = Thread | _Content | End | Store | _OfStore | StoreEnd | Stored
_decode_line = msgspec.json.Decoder(_Line, strict=False).decode  # Some tools write 1 as 1.0.
# Python's `splitlines` breaks at these three characters, though JSON allows them raw, so they are escaped.
# Decoding the line restores them.
_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _text(line: Tagged) -> str:
    return encode(line).decode().translate(_ESCAPES) + "\n"


def _quoted(json: bytes) -> msgspec.Raw:
    return msgspec.Raw(encode(json.decode()))


def _packed(value: object) -> msgspec.Raw:
    return _quoted(encode(value))


def _with_checksum(value: object) -> tuple[str, str]:
    text = encode(value).decode()
    return text, digest(text)


def _first_total(header: Store) -> str:
    """Return the start of the running checksum, so that the last checksum also covers `moved`."""
    return "moved" if header.moved else ""


def _checksum(dump: Dump, following: int) -> str:
    return content_digest((dump, following) if following else dump)


def _memory_checksum(memory: Memory, owner: str | None) -> str:
    return content_digest((memory, owner) if owner else memory)


class Writer:
    """Writes the lines of an export. All but `content` and `tree` are used only for a whole store."""

    def __init__(self) -> None:
        self._total = ""

    def start(self, *, moved: bool, now: float) -> str:
        self._total = _first_total(header := Store(EXPORT_FORMAT, moved, int(now) if moved else 0))
        return _text(header)

    def memory(self, memory: Memory, owner: str | None) -> str:
        return self._counted(Remembered(_packed(memory), _memory_checksum(memory, owner), owner))

    def grant(self, grant: Grant) -> str:
        return self._counted(OwnerGrant(_packed(grant), content_digest(grant)))

    def calls(self, calls: list[Call]) -> str:
        return self._counted(Used(*_with_checksum(calls)))

    def accounts(self, accounts: list[Account]) -> str:
        return self._counted(Accounted(*_with_checksum(accounts)))

    def schedule(self, schedule: Schedule) -> str:
        return self._counted(Scheduled(*_with_checksum(schedule)))

    def content(self, body: bytes) -> str:
        return encode(Stored(body)).decode() + "\n"

    def tree(self, dumps: Sequence[Dump]) -> Iterator[str]:
        for number, dump in enumerate(dumps, 1):
            following = len(dumps) - number
            lines: list[Tagged] = [
                Thread(
                    EXPORT_FORMAT,
                    dump.info,
                    dump.nonce,
                    dump.epoch,
                    _packed(dump.standing),
                    following,
                    dump.salt,
                )
            ]
            lines += [Record(*entry[:4], _quoted(entry.body)) for entry in dump.entries]
            lines += [Mail(_quoted(body)) for body in dump.mail]
            lines += map(Run, dump.runs)
            lines += [Item(_packed(row)) for row in dump.pending]
            lines += [Spooled(chunk.ref, chunk.number, _packed(chunk.text)) for chunk in dump.chunks]
            lines += [Archived(_packed(page)) for page in dump.pages]
            lines += [Demoted(_packed(copy)) for copy in dump.demoted]
            lines += [Holds(dump.holds)] if dump.holds else []
            lines += [TreeGrant(_packed(grant)) for grant in dump.grants]
            yield from map(_text, lines)
            yield self._counted(End(_checksum(dump, following)))

    def end(self, damaged: Iterable[str]) -> str:
        return _text(StoreEnd(self._total, tuple(damaged)))

    def _counted(self, line: End | _OfStore) -> str:
        self._total = digest(self._total + line.checksum)
        return _text(line)


class Reader:
    """Reads an export a line at a time.

    `read` returns each whole tree, and what each line outside the trees holds.
    """

    def __init__(self) -> None:
        self.in_store = self.is_moved = False
        self.moved_at = 0
        self.is_empty = True
        self.damaged: list[str] = []
        self._dump: Dump | None = None
        self._tree: list[Dump] = []
        self._following = self._number = self._format = 0
        self._total = ""

    def read(self, text: str | bytes) -> Part | None:
        self._number += 1
        try:
            text = (text if isinstance(text, str) else text.decode()).lstrip("\ufeff").strip()
            return self._take(_decode_line(text)) if text else None
        except (msgspec.DecodeError, UnicodeError) as error:
            hint = ": each line must be one whole object, as `jq -c` writes it" if text in ("{", "[") else ""
            raise self._refusal(f"is not part of a Stepwell export ({error}){hint}") from None

    def _take(self, line: _Line) -> Part | None:
        if isinstance(line, Thread | Store):
            self._use_format(line.format)
        self.is_empty = False
        dump, is_between = self._dump, not (self._dump or self._tree)
        match line:
            case Store() if is_between and not self.in_store:
                self.in_store, self.is_moved, self._total = True, line.moved, _first_total(line)
                self.moved_at = line.moved_at
            case _ if is_between and self.in_store and isinstance(line, _OfStore):
                return self._of_store(line)
            case Stored() if is_between:
                return line.body
            case StoreEnd() if is_between and self.in_store:
                self._check(line.checksum, self._total, "ends the store")
                self.in_store = self.is_moved = False
                self.damaged += line.damaged
            case Thread() if is_between or (not dump and line.following == self._following - 1):
                details = self._unpacked(line.standing, StatusDetails)
                self._dump = Dump(line.info, line.nonce, line.epoch, details, [], salt=line.salt)
                self._following = line.following
            case End() if dump:
                self._check(line.checksum, _checksum(dump, self._following), f"ends thread {dump.info.id!r}")
                self._tree.append(dump)
                self._dump = None
                if not self._following:
                    tree, self._tree = self._tree, []
                    return tree
            case _ if dump and isinstance(line, _Content):
                self._add(dump, line)
            case _:
                raise self._refusal("is out of place: lines are missing, added or moved")
        return None

    def _of_store(self, line: _OfStore) -> Part:
        match line:
            case Remembered():
                memory = self._unpacked(line.memory, Memory)
                self._check(line.checksum, _memory_checksum(memory, line.owner), "holds a memory")
                return OwnedMemory(memory, line.owner)
            case OwnerGrant():
                grant = self._unpacked(line.grant, Grant)
                self._check(line.checksum, content_digest(grant), "holds a grant")
                return grant
            case Used():
                return Calls(self._checked(line.calls, line.checksum, list[Call], "usage"))
            case Accounted():
                return Accounts(
                    self._checked(line.accounts, line.checksum, list[Account], "budgets and caps")
                )
            case Scheduled():
                return self._checked(line.schedule, line.checksum, Schedule, "a schedule")

    def _checked(self, text: str, checksum: str, kind: type[T], what: str) -> T:
        self._check(checksum, digest(text), f"holds {what}")
        value: T = decoder(kind).decode(text)
        return value

    def _use_format(self, number: int) -> None:
        if not 1 <= number <= EXPORT_FORMAT:
            raise UnreadableRecord(
                f"Line {self._number} starts an export of format {number}. Upgrade Stepwell."
            )
        self._format = number

    def _add(self, dump: Dump, line: _Content) -> None:
        match line:
            case Record():
                body = self._as_stored(line.body)
                dump.entries.append(Entry(line.seq, line.epoch, line.version, line.checksum, body))
            case Mail():
                dump.mail.append(self._as_stored(line.body))
            case Run():
                dump.runs.append(line.row)
            case Item():
                dump.pending.append(self._unpacked(line.row, PendingRow))
            case Spooled():
                dump.chunks.append(Chunk(dump.info.id, line.ref, line.number, self._unpacked(line.text, str)))
            case Archived():
                dump.pages.append(self._unpacked(line.page, Page))
            case TreeGrant():
                dump.grants.append(self._unpacked(line.grant, Grant))
            case Holds():
                dump.holds += line.names
            case Demoted():
                dump.demoted.append(self._unpacked(line.memory, Memory))

    def _as_stored(self, field: msgspec.Raw) -> bytes:
        if self._format == 1:  # Encoding it again undoes any change of spacing or escapes.
            return encode(msgspec.json.decode(field))
        return msgspec.json.decode(field, type=str).encode()

    def _unpacked(self, field: msgspec.Raw, kind: type[T]) -> T:
        value: T = decoder(kind).decode(self._as_stored(field))
        return value

    def _check(self, expected: str, found: str, what: str) -> None:
        if expected != found:
            cause = "lines were changed, or are missing, added or moved"
            if self._format == 1:
                cause += ". In format 1, sorting keys or respelling numbers is a change"
            raise self._refusal(f"{what}, whose checksum does not match: {cause}")
        self._total = digest(self._total + expected)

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
