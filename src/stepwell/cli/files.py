"""Reading text as people save it, and writing a file whole or not at all."""

import codecs
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from stepwell.errors import UsageError
from stepwell.kernel.format.validation import MAX_INPUT_BYTES
from stepwell.runtime.location import is_url

STDIN = "-"
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_SQLITE_HEADER = b"SQLite format 3\0"


@contextmanager
def open_text(name: str) -> Iterator[TextIO]:
    """UTF-8, or UTF-16 with its byte order mark as PowerShell writes it, and any line ends."""
    label = "standard input" if name == STDIN else name
    with ExitStack() as stack:
        try:
            source = sys.stdin.fileno() if name == STDIN else Path(name).expanduser()
            raw = stack.enter_context(open(source, "rb", closefd=name != STDIN))
            encoding = "utf-16" if raw.peek(2).startswith(_UTF16_MARKS) else "utf-8-sig"
        except (OSError, AttributeError) as error:  # A closed standard input is None.
            raise UsageError(
                f"Cannot read {label}: {getattr(error, 'strerror', 'it is closed')}. Check the path."
            ) from None
        try:
            yield stack.enter_context(io.TextIOWrapper(raw, encoding))
        except UnicodeDecodeError as error:
            raise UsageError(f"Cannot read {label} as text ({error.reason}). Save it as UTF-8.") from None


def read_prompt() -> str:
    with open_text(STDIN) as file:
        text = file.read(MAX_INPUT_BYTES + 1)
    if len(text) > MAX_INPUT_BYTES:
        raise UsageError(f"Standard input holds more than {MAX_INPUT_BYTES:,} bytes. Send less.")
    return text.removesuffix("\n")


def path_of(name: str) -> Path:
    if is_url(name):
        raise UsageError("An export is a file, not a URL. Give a file's path, and the store with --store.")
    return Path(name).expanduser()


def check_target(target: Path, store: Path | None) -> None:
    """Call this before the store is opened: closing any descriptor of a file drops SQLite's locks on it."""
    target, suffixes = target.resolve(), ("wal", "shm", "journal", "holders")
    companions = [Path(f"{store.resolve()}-{suffix}") for suffix in suffixes] if store else []
    if target in companions or target.parent in companions or _is_database(target):
        raise UsageError(f"{target} is a database or part of one, and would be lost. Export to another file.")
    if target.exists() and not target.is_file():
        raise UsageError(f"{target} is not a file. Give a file's path, or omit --output for standard output.")


def check_source(source: Path) -> None:
    if _is_database(source):
        raise UsageError(f"{source} is a database, not an export. Make one with `stepwell export --store`.")


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


@contextmanager
def replacing(target: Path) -> Iterator[TextIO]:
    """A file that only its user can read, which takes the place of `target` once it is whole."""
    target = target.resolve()
    try:
        descriptor, draft = tempfile.mkstemp(".part", ".stepwell-", target.parent)
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8", newline="\n") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Check its folder and the disk.") from None
