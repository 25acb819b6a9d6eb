"""Writes the difference between two trees as a unified diff that `git apply` takes."""

import base64
import difflib
import hashlib
import re
import string
import zlib

from stepwell.workspace.versions import trees
from stepwell.workspace.versions.repository import Repository, off_the_loop
from stepwell.workspace.versions.trees import Entries, Entry

MAX_COMPARED_BYTES = 1_000_000
MAX_DIFF_CHARACTERS = 20_000_000
"""Past either, a diff says only that the files differ."""
MAX_BINARY_BYTES = 10_000_000
"""A diff that is asked to hold binary files holds those up to this size, and long texts as such."""
_MAX_MATCHED_LINES = 10_000
"""Matching takes up to the square of this. A longer change is shown as one replacement."""
_CONTEXT = 3
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NEEDS_QUOTES = re.compile(r'["\\\x00-\x1f\x7f-\x9f\udc80-\udcff]')


def is_in_git(path: str) -> bool:
    """Some file systems take any case of letters, dots and spaces at the end, or a short name, for `.git`."""
    names = re.split(r"[/\\]", "".join(filter(str.isprintable, path)).lower())
    return any(name.partition(":")[0].rstrip(". ") in (".git", "git~1") for name in names)


def pairs(old: Entries, new: Entries) -> list[tuple[str, Entry | None, Entry | None]]:
    """Each file or link that differs, as it was and as it is."""
    found = [
        (path, shown(old.get(path)), shown(x)) for path, x in sorted(trees.differences(old, new).items())
    ]
    return [(path, a, b) for path, a, b in found if _essence(a) != _essence(b) and not is_in_git(path)]


def shown(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.kind in ("file", "link") else None


def _essence(entry: Entry | None) -> tuple[str, bytes] | None:
    return (_mode(entry), entry.data) if entry else None


def _mode(entry: Entry) -> str:
    return "120000" if entry.kind == "link" else "100755" if entry.mode & 0o100 else "100644"


def _quoted(path: str) -> str:
    escaped = _NEEDS_QUOTES.sub(lambda found: "".join(f"\\{x:03o}" for x in trees.encoded(found[0])), path)
    return path if escaped == path else f'"{escaped}"'


async def unified(repository: Repository, old: Entries, new: Entries, binary: bool = False) -> str:
    parts, room = [], MAX_DIFF_CHARACTERS
    for path, before, after in pairs(old, new):
        is_recast = before and after and before.kind != after.kind
        for a, b in [(before, None), (None, after)] if is_recast else [(before, after)]:
            parts.append(await _of_a_path(repository, path, a, b, room, binary))
            room -= len(parts[-1])
    return "".join(parts)


async def text_of(repository: Repository, entry: Entry | None, most: int) -> str | None:
    if entry is None:
        return ""
    if entry.size > most:
        return None
    data = entry.data if entry.kind == "link" else await repository.read(entry)
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


async def _of_a_path(
    repository: Repository, path: str, old: Entry | None, new: Entry | None, room: int, binary: bool
) -> str:
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {a} {b}\n"
    if old and new:
        head += f"old mode {_mode(old)}\nnew mode {_mode(new)}\n" if _mode(old) != _mode(new) else ""
    elif only := old or new:
        head += f"{'deleted' if old else 'new'} file mode {_mode(only)}\n"
    if (old.data if old else b"") == (new.data if new else b""):
        return head
    tab = "\t" if " " in path else ""
    a, b = a if old else "/dev/null", b if new else "/dev/null"
    most = min(room, MAX_COMPARED_BYTES)
    before, after = await text_of(repository, old, most), await text_of(repository, new, most)
    if before is None or after is None:
        if binary and (size := max(x.size for x in (old, new) if x)) <= min(room, MAX_BINARY_BYTES):
            data = [
                None if x is None else x.data if x.kind == "link" else await repository.read(x)
                for x in (old, new)
            ]
            return head + await off_the_loop(10 * size, lambda: _binary_patch(*data))
        return f"{head}Binary files {a} and {b} differ\n"
    hunks = await off_the_loop(10 * len(before + after), lambda: _hunks(before, after))
    return f"{head}--- {a}{tab * bool(old)}\n+++ {b}{tab * bool(new)}\n{hunks}"


def _binary_patch(old: bytes | None, new: bytes | None) -> str:
    """Git's form: the ids of both contents, then the new one deflated, in base 85 with 52 bytes to a line."""
    ids = [
        "0" * 40
        if x is None
        else hashlib.sha1(b"blob %d\0%b" % (len(x), x), usedforsecurity=False).hexdigest()
        for x in (old, new)
    ]
    packed, lengths = zlib.compress(new or b""), string.ascii_uppercase + string.ascii_lowercase
    pieces = (packed[at : at + len(lengths)] for at in range(0, len(packed), len(lengths)))
    lines = "".join(f"{lengths[len(x) - 1]}{base64.b85encode(x, pad=True).decode()}\n" for x in pieces)
    return f"index {ids[0]}..{ids[1]}\nGIT binary patch\nliteral {len(new or b'')}\n{lines}\n"


class _Matcher(difflib.SequenceMatcher[str]):
    """It matches only what lies between the lines that both texts begin and end with."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new = self._old, self._new
        most = min(len(old), len(new))
        head = next((n for n in range(most) if old[n] != new[n]), most)
        tail = next((n for n in range(most - head) if old[-1 - n] != new[-1 - n]), most - head)
        a, b = old[head : len(old) - tail], new[head : len(new) - tail]
        is_short = max(len(a), len(b)) <= _MAX_MATCHED_LINES
        inner = difflib.SequenceMatcher(None, a, b).get_matching_blocks()[:-1] if is_short else []
        return [
            difflib.Match(0, 0, head),
            *(difflib.Match(x.a + head, x.b + head, x.size) for x in inner),
            difflib.Match(len(old) - tail, len(new) - tail, tail),
        ]


def _span(start: int, end: int) -> str:
    return str(start + 1) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _hunks(before: str, after: str) -> str:
    old, new, lines = _LINE.findall(before), _LINE.findall(after), []
    for group in _Matcher(old, new).get_grouped_opcodes(_CONTEXT):
        lines.append(f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n")
        for tag, i, j, m, n in group:
            lines += [f"{' ' if tag == 'equal' else '-'}{line}" for line in old[i:j]]
            lines += [f"+{line}" for line in new[m:n] if tag != "equal"]
    return "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)
