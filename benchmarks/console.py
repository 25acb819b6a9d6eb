"""How quick the console is with 100,000 threads, and on a thread of 10,000 steps.

It fills a store by real runs, serves it with `stepwell serve`, and drives Chromium. A time is taken in the
page, from the action to the frame after the one that shows its result. It needs Playwright and `chromium`.
"""

import argparse
import asyncio
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from stepwell import Agent, Limits, Runtime, tool
from stepwell.testing import ScriptedModel, call

STEPS = 10_000
FEWEST_STEPS = 250
"""With fewer, the timeline would not have the pages that are timed."""
TOKEN = "benchmark"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
TIMED = """async ([action, selector]) => {
    const frame = () => new Promise(requestAnimationFrame);
    for (const old of document.querySelectorAll(selector)) old.dataset.old = "";
    const start = performance.now();
    if (action.startsWith("#")) location.hash = action;
    else [...document.querySelectorAll("button, a")].findLast((x) => x.textContent === action).click();
    while (!document.querySelector(`${selector}:not([data-old])`)) await frame();
    await frame();
    return [performance.now() - start, document.querySelectorAll("*").length];
}"""
WATCH = """() => {
    window.worst = { elements: 0, task: 0 };
    const count = () => document.querySelectorAll("*").length;
    setInterval(() => (worst.elements = Math.max(worst.elements, count())), 200);
    new PerformanceObserver((list) => {
        worst.task = Math.max(worst.task, ...list.getEntries().map((entry) => entry.duration));
    }).observe({ type: "longtask" });
}"""
LONG = "#/threads/long"
# Each is a name, what is done first, the action that is timed, and what shows that it is done.
CASES = [
    ("Inbox", [], ("#/inbox", ".card")),
    ("Threads", [], ("#/threads", ".row")),
    ("Threads, a page from the middle", [], ("#/threads?order=created&after=t{middle}", ".row")),
    ("Threads that wait", [], ("#/threads?status=waiting", ".row")),
    ("Threads of an agent that has only the oldest", [], ("#/threads?agent=reader", ".row")),
    ("Long thread: conversation", [], (LONG, ".call")),
    ("Long thread: timeline", [], (f"{LONG}/timeline", ".step")),
    (
        "Long thread: an earlier page, with the window full",
        [(f"{LONG}/timeline", ".step"), ("Earlier", ".step"), ("Earlier", ".step")],
        ("Earlier", ".step"),
    ),
    ("Long thread: its first page", [(f"{LONG}/timeline", ".step")], ("First", ".step")),
    (
        "Long thread: what the model saw last",
        [(f"{LONG}/timeline", ".step")],
        ("What the model saw", ".turn"),
    ),
    ("Long thread: tree", [], (f"{LONG}/tree", ".scroller .empty")),
]


async def lookup(key: str) -> str:
    return "x" * 200


@tool(requires_approval=True)
async def refund(order: str) -> str:
    return "Refunded."


def agents_for(steps: int) -> list[Agent]:
    script = [*(call("lookup", key=f"k{step}") for step in range(steps)), "Done."]
    return [
        Agent(ScriptedModel(["It is on its way."]), name="support"),
        Agent(ScriptedModel([call("refund", order="A77"), "Done."]), name="clerk", tools=[refund]),
        Agent(ScriptedModel(script), name="reader", tools=[lookup], limits=Limits(steps=steps + 1)),
    ]


agents = agents_for(int(os.environ.get("BENCHMARK_STEPS", 0)))
"""Those that the server's process loads."""


async def fill(store: Path, threads: int, steps: int) -> None:
    """One thread in a hundred waits for an approval."""
    async with Runtime(agents_for(steps), store=store) as runtime:
        await runtime.run("Read it all.", agent="reader", thread="long")
        numbers = iter(range(1, threads))

        async def work() -> None:
            for number in numbers:
                agent = "support" if number % 100 else "clerk"
                await runtime.run(f"Where is order {number}?", agent=agent, thread=f"t{number}")

        await asyncio.gather(*(work() for _ in range(64)))


def measure(page: Page, threads: int, samples: int) -> None:
    print("| View | Median, ms | Slowest, ms | Elements |\n|---|---|---|---|")
    for name, steps, (action, selector) in CASES:
        found = []
        for _ in range(samples):
            for step in [("#/nowhere", "main > .empty"), *steps]:
                page.evaluate(TIMED, step)
            if action == "What the model saw":
                page.locator("summary", has_text="Model asked").last.click()
                page.get_by_role("button", name=action).wait_for()
            found.append(page.evaluate(TIMED, [action.format(middle=threads // 2), selector]))
        times = [each for each, _ in found]
        print(
            f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} | {found[-1][1]:,} |", flush=True
        )


def follow(page: Page, url: str, steps: int) -> None:
    headers, body = {"Authorization": f"Bearer {TOKEN}"}, {"agent": "reader", "input": "Read it all."}
    started = time.time()
    thread = page.request.post(f"{url}v1/runs", data=body, headers=headers).json()["thread"]
    page.evaluate(WATCH)
    page.evaluate(TIMED, [f"#/threads/{thread}/timeline", ".step"])
    page.wait_for_selector(".step[data-tone=good]", state="attached", timeout=600_000)
    shown, worst = time.time(), page.evaluate("worst")
    path = f"{url}v1/threads/{thread}"
    ended = page.request.get(f"{path}/records?limit=1", headers=headers).json()["items"][0]["at"]
    page.request.delete(path, headers=headers)
    print(
        f"\nFollowing {steps:,} steps as they ran, in {ended - started:.0f} s: at most {worst['elements']:,} "
        f"elements, a longest task of {worst['task']:.0f} ms, and the end shown {shown - ended:.1f} s late."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=STEPS, help="of the long thread")
    parser.add_argument("--samples", type=int, default=7)
    parser.add_argument("--store", type=Path, help="filled if it is missing, and kept for the next time")
    options = parser.parse_args()
    if options.steps < FEWEST_STEPS or options.threads <= 100:
        parser.error(f"It needs more than 100 threads, and at least {FEWEST_STEPS} steps.")
    with tempfile.TemporaryDirectory() as folder:
        store = options.store or Path(folder) / "store.db"
        if not store.exists():
            asyncio.run(fill(store, options.threads, options.steps))
        command = [sys.executable, "-m", "stepwell", "serve", f"{__file__}:agents", "--store", str(store)]
        environment = os.environ | {"STEPWELL_TOKEN": TOKEN, "BENCHMARK_STEPS": str(options.steps)}
        with subprocess.Popen([*command, "--port", "0"], env=environment, stdout=subprocess.PIPE) as server:
            try:
                url = re.search(r"http://[\d.:]+/", server.stdout.readline().decode())[0]
                with sync_playwright() as playwright:
                    chromium = shutil.which("chromium") or shutil.which("chromium-headless-shell")
                    browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
                    page = browser.new_page()
                    page.goto(f"{url}#token={TOKEN}")
                    measure(page, options.threads, options.samples)
                    follow(page, url, options.steps)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
