"""`make demo`: two refunds on a real model. The second is killed in the middle of paying.

Then a shell command is killed halfway through a file, which is rolled back. That part has a scripted model.
Every step is the `stepwell` command, each time in a new process.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ledger import Ledger

from stepwell.workspace import Workspace

APP = os.path.relpath(Path(__file__).with_name("agent.py"))
BOOKKEEPER = os.path.relpath(Path(__file__).with_name("bookkeeper.py"))
FOLDER = Path(".stepwell/demo")
THREAD = "ticket-7"
REPORT_THREAD = "report-1"
WAITING = 3
STEPWELL = [sys.executable, "-m", "stepwell"]
NO_SANDBOX = """\
Bubblewrap does not work on this machine, so the command runs with no sandbox. Its files still roll back.
But it could act outside them, so Stepwell asks before it runs, and asks again before it repeats it.
The demo answers both times."""


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show_command(*arguments: str) -> None:
    print("$ stepwell", *(f'"{word}"' if " " in word else word for word in arguments), flush=True)


def stepwell(*arguments: str, expect: tuple[int, ...] = (0,), interactive: bool = False) -> int:
    show_command(*arguments)
    status = subprocess.call([*STEPWELL, *arguments], stdin=None if interactive else subprocess.DEVNULL)
    if status not in expect:
        sys.exit(f"\nThe demo failed: that command ended with status {status}.")
    return status


def kill_stepwell(*arguments: str, when: Callable[[], bool], **variables: str) -> None:
    """Starts the command with these variables set, and sends it SIGKILL as soon as `when` is true."""
    show_command(*arguments)
    environment = {**os.environ, **variables}
    with subprocess.Popen([*STEPWELL, *arguments], stdin=subprocess.DEVNULL, env=environment) as process:
        while not when():
            if process.poll() is not None:
                sys.exit("\nThe demo failed: that command ended before it could be killed.")
            time.sleep(0.05)
        process.kill()
    print(f"\nSIGKILL sent to process {process.pid}.")


def pending() -> list[dict]:
    return json.loads(subprocess.check_output([*STEPWELL, "pending", "--json"]))["pending"]


def waiting_refund(order_id: str) -> str:
    """The id of the approval that the model's call is waiting for."""
    items = pending()
    if [(item["tool"], item["arguments"]) for item in items] != [("refund_order", {"order_id": order_id})]:
        sys.exit(
            f"\nThe demo failed: the model did not call refund_order for {order_id}, and no reply is ever "
            "faked here. Try a larger model by setting STEPWELL_MODEL."
        )
    return str(items[0]["id"])


def show_ledger(ledger: Ledger, expected: list[str]) -> None:
    print("\nThe ledger:")
    for order_id, cents, reference in ledger.refunds():
        print(f"  {order_id}  ${cents / 100:6.2f}  reference {reference}")
    if [order_id for order_id, _, _ in ledger.refunds()] != expected:
        sys.exit(
            f"\nThe demo stops: it expected {' and '.join(expected)} there, once. Was the refund denied?"
        )


def first_refund(ledger: Ledger) -> None:
    heading("1. A customer asks for a refund, and the run waits for approval")
    on_terminal = sys.stdin.isatty() and sys.stderr.isatty()
    ask = ("run", APP, "Can you refund my order A77?", "--thread", THREAD)
    status = stepwell(*ask, expect=(0, WAITING), interactive=on_terminal)
    if status == WAITING or not was_asked():
        item = waiting_refund("A77")
        heading("Nobody approved at a prompt, so the demo approves, from a second process")
        stepwell("approve", item, "--app", APP, "--by", "demo")
    show_ledger(ledger, ["A77"])


def was_asked() -> bool:
    return b'"pending_opened"' in subprocess.check_output([*STEPWELL, "export", THREAD])


def second_refund(ledger: Ledger) -> None:
    heading("2. A second refund is killed inside the tool, just after the money has moved")
    stepwell("run", APP, "Can you refund my order B12?", "--thread", THREAD, expect=(0, WAITING))
    approve = ["approve", waiting_refund("B12"), "--app", APP, "--by", "demo"]
    kill_stepwell(*approve, when=lambda: len(ledger.refunds()) == 2, LEDGER_REPLY_SECONDS="60")
    print("The ledger has the payment; the run has no result.")

    heading("3. A new process resumes the thread, and `reconcile` finds the payment")
    stepwell("run", APP, "--thread", THREAD)
    show_ledger(ledger, ["A77", "B12"])
    print("Each order was paid once.")


def working_copy() -> str:
    """The report as the command sees it. Commands run in a folder of the cache, and not in the store."""
    for folder, _, names in os.walk(FOLDER / "cache"):
        if "refunds.txt" in names:
            with suppress(FileNotFoundError):
                return Path(folder, "refunds.txt").read_text()
    return ""


def expect_report(*lines: str) -> None:
    show_command("files", REPORT_THREAD, "refunds.txt")
    report = subprocess.check_output([*STEPWELL, "files", REPORT_THREAD, "refunds.txt"], text=True)
    print(report, end="")
    if report.splitlines() != list(lines):
        sys.exit(f"\nThe demo failed: it expected the lines {lines}.")


def killed_command() -> None:
    heading("5. A shell command is killed halfway through a file (this part has a scripted model)")
    os.environ["STEPWELL_CACHE"] = str(FOLDER / "cache")
    start = ["run", BOOKKEEPER, "List the refunds.", "--thread", REPORT_THREAD]
    is_confined = Workspace().sandbox.is_confined
    if not is_confined:
        print(NO_SANDBOX)
        stepwell(*start, expect=(WAITING,))
        start = ["approve", pending()[0]["id"], "--app", BOOKKEEPER, "--by", "demo"]
    kill_stepwell(*start, when=lambda: "A77" in working_copy(), PAUSE_SECONDS="60")
    print("The command left this in its working folder:", working_copy(), sep="\n")
    print("But it never finished, so the thread's files are as they were before it:")
    expect_report("Refunds")

    heading("6. A new process resumes the thread, and runs the command again on the rolled-back files")
    stepwell("run", BOOKKEEPER, "--thread", REPORT_THREAD, expect=(0 if is_confined else WAITING,))
    if not is_confined:
        stepwell("retry", pending()[0]["id"], "--app", BOOKKEEPER, "--by", "demo")
    expect_report("Refunds", "A77 42.00", "B12 18.50")
    print("Each line was written once.")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    os.environ.update(STEPWELL_STORE=str(FOLDER / "stepwell.db"), LEDGER=str(FOLDER / "ledger.db"))
    ledger = Ledger(FOLDER / "ledger.db")
    first_refund(ledger)
    second_refund(ledger)
    heading("4. The thread's timeline")
    stepwell("show", THREAD)
    killed_command()
    heading("The support agent on a model of your own")
    command = os.path.relpath(Path(sys.executable).with_name("stepwell"))
    print(f"OPENAI_API_KEY=... STEPWELL_MODEL=openai:MODEL {command} chat {APP}")


if __name__ == "__main__":
    main()
