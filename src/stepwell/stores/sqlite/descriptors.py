"""Tracks the file descriptors that carry locks.

Such a lock lasts as long as any copy of its descriptor, so a forked child closes the copies that it inherits.
"""

import os
import sys
import threading

held: set[int] = set()
guard = threading.RLock()
"""Hold this while opening or closing a descriptor, so that no fork happens halfway."""


def _drop_in_child() -> None:
    global guard
    while held:
        os.close(held.pop())
    guard = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: guard.acquire(), after_in_parent=lambda: guard.release(), after_in_child=_drop_in_child
    )


def open_tracked(path: str | os.PathLike[str], flags: int) -> int:
    with guard:
        descriptor = os.open(path, flags, 0o600)
        held.add(descriptor)
        return descriptor


def close_tracked(descriptor: int) -> None:
    with guard:
        held.remove(descriptor)
        os.close(descriptor)


# Neither version of `lock` waits. `flock` is used because a `lockf` lock is dropped when any code in the
# process closes that file.
if sys.platform == "win32":
    import msvcrt

    def lock(descriptor: int, *, exclusive: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
else:
    import fcntl

    def lock(descriptor: int, *, exclusive: bool) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
