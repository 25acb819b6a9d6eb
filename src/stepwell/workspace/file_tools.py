"""The tools that read and change files. They work on the store, and need neither a folder nor a sandbox."""

import codecs
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from posixpath import splitext
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from stepwell.api.context import Context
from stepwell.api.tool import Tool
from stepwell.errors import ToolError, UsageError
from stepwell.kernel.format.files import MAX_FILE_BYTES, MEDIA_TYPES, File
from stepwell.workspace.bounds import OverLimit
from stepwell.workspace.transaction import Transaction, transaction_of
from stepwell.workspace.versions import trees
from stepwell.workspace.versions.repository import Packer, off_the_loop
from stepwell.workspace.versions.trees import REBUILT, Entries, Entry, is_folder

MAX_READ_CHARACTERS = 40_000
MAX_EDITED_BYTES = 20_000_000
MAX_LISTED = 300
MAX_MATCHES = 100
_MATCH_CHARACTERS = 300
_TEXT_TYPES = ("text/", "application/json", "application/xml")


def _normal_form(given: str) -> str:
    """Rules, hooks and approvers see validated arguments, so each file must have just one spelling there."""
    try:
        return trees.resolve({}, given.replace("\\", "/")) or "."
    except UsageError as error:
        raise ValueError(str(error)) from None


def _normal_form_of_a_file(given: str) -> str:
    if given.endswith(("/", "\\")):
        raise ValueError(f"{given!r} names a folder. Write a file in it, and the folder is made too.")
    return _normal_form(given)


_RELATIVE = Field(description="Relative to the top of the workspace.")
PathName = Annotated[str, _RELATIVE, AfterValidator(_normal_form)]
FileName = Annotated[str, _RELATIVE, AfterValidator(_normal_form_of_a_file)]
Pattern = Annotated[str, Field(max_length=200, description="Only files whose names match, as in *.py.")]


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (UsageError, OverLimit) as error:
        raise ToolError(str(error)) from None


async def _find(ctx: Context[Any], given: str, *, follows: bool = True) -> tuple[Transaction, Entries, str]:
    transaction = transaction_of(ctx)
    entries = (await transaction.tree()).entries
    with _refusals():
        path = trees.resolve(entries, given, follows_last_link=follows)
    # The rules have judged the path that was given, so the one that a link leads to needs a call of its own.
    if (path or ".") != given:
        raise ToolError(f"{given!r} leads through a link to {path or '.'!r}. Call again with that path.")
    for parent in trees.parents(path):
        is_named = parent.rpartition("/")[2] in transaction.settings.rebuilt
        if entries.get(parent) == REBUILT or (is_named and parent not in entries):
            raise ToolError(f"{parent!r} is a folder that is not versioned. Only a command can reach it.")
    return transaction, entries, path


def _file(entries: Entries, path: str) -> Entry:
    if path and path not in entries:
        raise ToolError(f"There is no file {path!r}. Use list_files to see what there is.")
    if not path or entries[path].kind != "file":
        raise ToolError(f"{path or '.'!r} is a folder. Use list_files.")
    return entries[path]


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


async def _lines(pieces: AsyncIterator[bytes]) -> AsyncIterator[list[str]]:
    """Lines with their endings, a piece at a time. A line that is too long to show is cut."""
    decoder, rest = codecs.getincrementaldecoder("utf-8-sig")("replace"), ""
    async for piece in pieces:
        *lines, rest = (rest + decoder.decode(piece)).split("\n")
        rest = rest[: MAX_READ_CHARACTERS + 1]
        yield [f"{line}\n" for line in lines]
    yield list(filter(None, [rest + decoder.decode(b"", final=True)]))


async def read_file(
    ctx: Context[Any],
    path: PathName,
    first_line: Annotated[int, Field(ge=1)] = 1,
    max_lines: Annotated[int, Field(ge=1)] = 2000,
) -> str | File:
    """Read a text file, or look at an image or a document."""
    transaction, entries, path = await _find(ctx, path)
    entry, name = _file(entries, path), path.rpartition("/")[2]
    if not MEDIA_TYPES.get(splitext(name)[1][1:].lower(), "text/").startswith(_TEXT_TYPES):
        if entry.size > MAX_FILE_BYTES:
            raise ToolError(f"{path!r} has {entry.size:,} bytes, and only {MAX_FILE_BYTES:,} can be shown.")
        data = await transaction.repository.read(entry)
        # Text under such a name, as Git LFS leaves, would be sent to the provider as an image.
        if data.startswith(b"%PDF-") or b"\0" in data or not _is_utf8(data):
            return File(data, name=name)
    shown, room, number = list[str](), MAX_READ_CHARACTERS, 0
    async for lines in _lines(transaction.repository.stream(entry)):
        skipped = min(max(first_line - 1 - number, 0), len(lines))
        number += skipped
        for line in lines[skipped:]:
            if "\0" in line:
                raise ToolError(f"{path!r} is not text in UTF-8. It has {entry.size:,} bytes.")
            if shown and (len(shown) == max_lines or len(line) > room):
                return f"{''.join(shown)}[There is more. Read on with first_line={number + 1}.]"
            shown.append(line if len(line) <= room else f"{line[:room]} [This line is cut here.]\n")
            room, number = room - len(line), number + 1
    return "".join(shown) or f"[The file has {number:,} lines.]"


def _refuse_a_twin(entries: Entries, new: str) -> None:
    """On macOS and Windows both names are one file, so `apply` would write to a path that no rule saw."""
    folded = new.lower()
    if twin := next((x for x in entries if len(x) == len(new) and x.lower() == folded), None):
        raise ToolError(f"{new!r} differs only in case from {twin!r}. Use that name, or delete it first.")


async def _save(transaction: Transaction, entries: Entries, path: str, data: bytes) -> None:
    if (above := trees.missing_parents(entries, path)) is None:
        raise ToolError(f"{path!r} cannot be made, since a part of that path is a file.")
    if path not in entries:
        _refuse_a_twin(entries, min([path, *above], key=len))
    packer, mode = Packer(), _file(entries, path).mode if not path or path in entries else 0o644
    with _refusals():
        transaction.settings.bounds.check_file(path, len(data))
        entry = await off_the_loop(len(data), lambda: packer.add_file(data, mode))
        await transaction.commit(above | {path: entry}, packer)


async def write_file(ctx: Context[Any], path: FileName, content: str) -> str:
    """Make a text file and any folders above it, or replace all of a file's text."""
    transaction, entries, path = await _find(ctx, path)
    await _save(transaction, entries, path, content.encode())
    return f"{'Replaced' if path in entries else 'Wrote'} {path}."


def _with_endings_of(data: bytes, old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """A file keeps its own line endings. If it has both kinds, those at the place of the edit count."""
    bare = old.replace(b"\r\n", b"\n"), new.replace(b"\r\n", b"\n")
    full = bare[0].replace(b"\n", b"\r\n"), bare[1].replace(b"\n", b"\r\n")
    if 0 < data.count(b"\r\n") == data.count(b"\n"):
        return full
    if b"\n" not in old:
        end = data.find(b"\n", max(data.find(old), 0))
        return full if end > 0 and data[end - 1 : end] == b"\r" else (old, new)
    return (old, new) if old in data else full if full[0] in data else bare


async def edit_file(
    ctx: Context[Any],
    path: PathName,
    old_text: Annotated[str, Field(min_length=1, description="It must be in the file exactly once.")],
    new_text: str,
    replace_all: bool = False,
) -> str:
    """Replace a piece of a text file."""
    transaction, entries, path = await _find(ctx, path)
    if (entry := _file(entries, path)).size > MAX_EDITED_BYTES:
        raise ToolError(f"{path!r} has over {MAX_EDITED_BYTES:,} bytes. Change it with a command.")
    data = await transaction.repository.read(entry)
    if b"\0" in data or not (new_text.isascii() or _is_utf8(data)):
        raise ToolError(f"{path!r} is not text in UTF-8, so this would damage it. Change it with a command.")
    old, new = _with_endings_of(data, old_text.encode(), new_text.encode())
    if not (count := data.count(old)):
        raise ToolError(f"old_text is not in {path!r}. Read the file, and copy the text exactly.")
    if not replace_all and data.find(old) != data.rfind(old):
        raise ToolError(f"old_text is in {path!r} more than once. Give more of it, or set replace_all.")
    if len(data) + count * (len(new) - len(old)) > MAX_EDITED_BYTES:
        raise ToolError(f"{path!r} would have over {MAX_EDITED_BYTES:,} bytes. Change it with a command.")
    await _save(transaction, entries, path, data.replace(old, new))
    return f"Edited {path}{f' in {count} places' if count > 1 else ''}."


async def delete_file(ctx: Context[Any], path: PathName) -> str:
    """Delete a file, or a folder with all that is in it."""
    transaction, entries, path = await _find(ctx, path, follows=False)
    if path not in entries:
        raise ToolError(f"There is no file or folder {path!r}.")
    await transaction.commit(dict.fromkeys([path, *_below(entries, path, "")]), Packer())
    return f"Deleted {path}."


def _below(entries: Entries, folder: str, pattern: str) -> list[str]:
    prefix, pattern = f"{folder}/".lstrip("/"), pattern.removeprefix("./").removeprefix("**/")
    paths = [path for path in entries if path.startswith(prefix)]
    if not pattern:
        return sorted(paths)
    # A star matches `/` as well, so `**/` needs only to be able to match nothing.
    forms = {pattern, pattern.replace("/**/", "/")}
    return sorted(
        x for x in paths if any(fnmatchcase(x[len(prefix) :], y) or fnmatchcase(x, f"*/{y}") for y in forms)
    )


def _require(entries: Entries, path: str) -> None:
    if path and path not in entries:
        raise ToolError(f"There is no file or folder {path!r}.")


def _describe(path: str, entry: Entry) -> str:
    if entry.kind == "link":
        return f"{path} -> {trees.decoded(entry.data)}"
    return path + {"file": "", "folder": "/", "rebuilt": "/ (not versioned)"}[entry.kind]


async def list_files(ctx: Context[Any], path: PathName = ".", pattern: Pattern = "") -> str:
    """List the files in a folder and below it."""
    _, entries, path = await _find(ctx, path)
    _require(entries, path)
    paths = _below(entries, path, pattern) if not path or is_folder(entries[path]) else [path]
    shown = paths
    while len(shown) > MAX_LISTED and not pattern:  # The deepest level is left out first.
        deepest = max(x.count("/") for x in shown)
        if not (upper := [x for x in shown if x.count("/") < deepest]):
            break
        shown = upper
    lines = [_describe(x, entries[x]) for x in shown[:MAX_LISTED]]
    if more := len(paths) - len(lines):
        lines.append(f"[There are {more:,} more. Give a deeper path or a pattern.]")
    return "\n".join(lines) or "[There are no such files.]"


async def search_files(
    ctx: Context[Any],
    text: Annotated[str, Field(min_length=1, max_length=1000, description="Plain text, in any case.")],
    path: PathName = ".",
    pattern: Pattern = "",
) -> str:
    """Find the lines of text files that hold a text."""
    transaction, entries, path = await _find(ctx, path)
    _require(entries, path)
    paths = _below(entries, path, pattern) if not path or is_folder(entries[path]) else [path]
    if not paths:
        return "[There are no such files.]"
    search = _Search(text, entries)
    async for pieces in transaction.repository.pieces((x, entries[x]) for x in paths):
        await off_the_loop(sum(len(data) for _, data in pieces), lambda: search.add(pieces))  # noqa: B023
        if len(search.found) > MAX_MATCHES:
            return "\n".join([*search.found[:MAX_MATCHES], "[There are more. Narrow the search.]"])
    return "\n".join(search.found) or "[No line holds that text.]"


class _Search:
    def __init__(self, text: str, entries: Entries) -> None:
        self.found: list[str] = []
        self._text, self._entries = text.lower(), entries
        self._path, self._rest, self._lines, self._unread, self._is_binary = "", b"", 0, 0, False

    def add(self, pieces: list[tuple[str, bytes]]) -> None:
        for path, data in pieces:
            if path != self._path:
                self._path, self._rest, self._lines = path, b"", 0
                self._unread, self._is_binary = self._entries[path].size, b"\0" in data[:8000]
            self._unread -= len(data)
            if self._is_binary or len(self.found) > MAX_MATCHES:
                continue
            data = self._rest + data
            end = data.rfind(b"\n") + 1 if self._unread else len(data)
            if end:
                self._look(data[:end].decode(errors="replace"))
                self._rest, self._lines = data[end:], self._lines + data.count(b"\n", 0, end)
            else:  # A line of over a megabyte is searched in pieces that overlap.
                self._look(data.decode(errors="replace"))
                self._rest = data[-4 * len(self._text) :]

    def _look(self, text: str) -> None:
        for number, line in enumerate(
            text.split("\n") if self._text in text.lower() else (), self._lines + 1
        ):
            if (at := line.lower().find(self._text)) >= 0 and len(self.found) <= MAX_MATCHES:
                start = max(at - _MATCH_CHARACTERS // 2, 0)
                self.found.append(
                    f"{self._path}:{number}: {line[start : start + _MATCH_CHARACTERS].rstrip()}"
                )


def _declare(function: Callable[..., Any], *, changes_files: bool = False) -> Tool[..., Any]:
    """Their effect is `read`, since all that they change is rolled back unless their result is recorded."""
    made = Tool(function, effect="read")
    made.spec, made.uses_workspace = replace(made.spec, changes_files=changes_files), True
    return made


FILE_TOOLS = (
    _declare(read_file),
    _declare(list_files),
    _declare(search_files),
    _declare(write_file, changes_files=True),
    _declare(edit_file, changes_files=True),
    _declare(delete_file, changes_files=True),
)
