"""Reads the command's input files, and writes its output files whole or not at all."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from stepwell.errors import UsageError
from stepwell.kernel.format.files import File
from stepwell.kernel.format.validation import MAX_INPUT_BYTES
from stepwell.runtime.location import is_url
from stepwell.toolsets.text import text_reader

STDIN = "-"
_SQLITE_HEADER = b"SQLite format 3\0"


@contextmanager
def open_text(name: str) -> Iterator[TextIO]:
    """Opens a file, or standard input for `-`, to be read as text."""
    label = "standard input" if name == STDIN else name
    with ExitStack() as stack:
        try:
            source = sys.stdin.fileno() if name == STDIN else Path(name).expanduser()
            raw = stack.enter_context(open(source, "rb", closefd=name != STDIN))
            text = stack.enter_context(text_reader(raw))
        except (OSError, AttributeError) as error:  # A closed standard input is None.
            raise UsageError(
                f"Cannot read {label}: {getattr(error, 'strerror', 'it is closed')}. Check the path."
            ) from None
        try:
            yield text
        except UnicodeDecodeError as error:
            raise UsageError(f"Cannot read {label} as text ({error.reason}). Save it as UTF-8.") from None


def read_prompt() -> str:
    with open_text(STDIN) as file:
        text = file.read(MAX_INPUT_BYTES + 1)
    if len(text) > MAX_INPUT_BYTES:
        raise UsageError(f"Standard input holds more than {MAX_INPUT_BYTES:,} bytes. Send less.")
    return text.removesuffix("\n")


def attachment(name: str) -> File:
    """A file for a message, from a path or from a web address."""
    return File(name if name.startswith(("https://", "http://")) else Path(name).expanduser())


def path_of(name: str) -> Path:
    if is_url(name):
        raise UsageError("An export is a file, not a URL. Give a file's path, and the store with --store.")
    return Path(name).expanduser()


def folder(name: str) -> Path:
    """A folder that must be there already, so that a mistyped name is noticed."""
    if not (name and (path := Path(os.path.expanduser(name))).is_dir()):  # noqa: PTH111 - This never raises.
        raise UsageError(f"{name!r} is not a folder. Check the path, or make it first.")
    return path.resolve()


def check_target(target: Path, store: Path | None) -> None:
    """Refuses an output file that would overwrite a database.

    Call it before the store is opened, because closing any descriptor of a file drops SQLite's locks on it.
    """
    target, suffixes = target.resolve(), ("wal", "shm", "journal", "holders")
    companions = [Path(f"{store.resolve()}-{suffix}") for suffix in suffixes] if store else []
    if target in companions or target.parent in companions or _is_database(target):
        raise UsageError(f"{target} is a database or part of one, and would be lost. Write to another file.")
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
    """Yields a temporary file that only its owner can read, and moves it to `target` once it is written."""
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
