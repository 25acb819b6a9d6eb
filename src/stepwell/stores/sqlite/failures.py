"""Explains what an error from SQLite or the system means for the store, and what to do about it."""

import errno
import os
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

from stepwell.errors import StoreError
from stepwell.stores.sqlite.paths import parts

DAMAGED = "The file is damaged. Restore a backup, or save what is sound with `stepwell export`."
_FULL = "The disk is full. Free some space on it."
_FORBIDDEN = "This user may not use the file or its folder. Change their permissions, or use a copy."
_NO_FILE = "Give the path of a file in a folder that this user can write to."
_TOO_MANY_FILES = "Too many files are open. Close some, or raise the limit (`ulimit -n`)."
_FAULTY = "The disk reported a fault. Check it, and keep the store on a local one."
_BY_ERRNO = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: "This user's disk quota is full. Free some space, or raise the quota.",
    errno.EFBIG: "The file has reached the limit on a file's size. Free some space, or raise `ulimit -f`.",
    errno.EROFS: "The disk is mounted read-only. Mount it for writing, or use a copy on another.",
    errno.EIO: _FAULTY,
    errno.ENOLCK: "The disk cannot lock files. Keep the store on a local one.",
    **dict.fromkeys((errno.EACCES, errno.EPERM), _FORBIDDEN),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), _TOO_MANY_FILES),
}
_BY_CODE = {
    sqlite3.SQLITE_BUSY: "Another process keeps it locked. Let that one finish, or stop it.",
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_TOOBIG: "A value is larger than SQLite can hold. Send a smaller one.",
    sqlite3.SQLITE_IOERR: _FAULTY,
    sqlite3.SQLITE_CANTOPEN: _NO_FILE,
    sqlite3.SQLITE_PROTOCOL: _BY_ERRNO[errno.ENOLCK],
    **dict.fromkeys((sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM), _FORBIDDEN),
    **dict.fromkeys((sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB), DAMAGED),
}
# Our statements are correct, so any other error must come from what they found in the file.
_SUSPECT = "The file may be damaged. Check it with `stepwell verify`."
_VAGUE = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
_TRIAL_BYTES = 65_536


def code_of(error: BaseException) -> int:
    """Return SQLite's primary result code, or 0 if the error has none."""
    return (getattr(error, "sqlite_errorcode", 0) or 0) & 0xFF


def sqlite_error(code: int, message: str) -> sqlite3.OperationalError:
    """Build an error like SQLite's own, for a problem that we find before SQLite would."""
    error = sqlite3.OperationalError(message)
    error.sqlite_errorcode = code
    return error


def failure(verb: str, path: Path, error: BaseException) -> StoreError:
    if isinstance(error, StoreError):
        return error
    if isinstance(error, OSError):
        remedy = _BY_ERRNO.get(error.errno or 0, _NO_FILE)
    else:
        hidden = _hidden_errno(path) if code_of(error) in _VAGUE else 0
        remedy = _BY_ERRNO.get(hidden) or _BY_CODE.get(code_of(error), _SUSPECT)
    failed = StoreError(f"Cannot {verb} the store at {path}: {error!s:.300}. {remedy}")
    failed.__cause__ = error
    return failed


def _hidden_errno(path: Path) -> int:
    """Find the system error behind SQLite's, by trying a write like the one that failed.

    Python does not pass that error on.
    """
    end = 0
    if os.name == "posix":  # On POSIX, seeking past the end of a file takes no disk space.
        for name in parts(path):
            with suppress(OSError):
                end = max(end, name.stat().st_size)
    try:
        with tempfile.TemporaryFile(dir=path.parent) as trial:
            trial.seek(end)
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        return error.errno or 0
    return 0
