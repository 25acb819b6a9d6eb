"""`python supervisor.py COMMAND...` runs the command, and kills it when this script's parent has gone.

The system closes a process's pipes however it ends, so the end of standard input shows that the parent has
gone. A process that the parent forked keeps the pipe open, so this script also watches for its parent's id to
change.
"""

import os
import signal
import subprocess
import sys
import threading

POLL_SECONDS = 0.1


def main(command: list[str]) -> int:
    parent_id = os.getppid()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"{command[0]} cannot be run: {error}", file=sys.stderr)
        return 1
    try:
        threading.Thread(target=_kill_on_input, args=(child,), daemon=True).start()
        while os.getppid() == parent_id:
            try:
                return 1 if child.wait(POLL_SECONDS) else 0
            except subprocess.TimeoutExpired:
                pass
        return 1
    finally:
        child.kill()
        child.wait()


def _kill_on_input(child: "subprocess.Popen[bytes]") -> None:
    try:
        os.read(sys.stdin.fileno(), 1)
    finally:
        child.kill()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
