"""A data analyst: it is given a CSV in a message, runs its own script in the sandbox, and returns a chart.

    python examples/analyst/analyst.py [FILE.csv ["What to draw."]]

The model is STEPWELL_MODEL, else the local one. The chart is saved as chart.svg in the working folder.
"""

import asyncio
import shutil
import sys
from pathlib import Path

from stepwell import Agent, File, Limits, Message, Runtime
from stepwell.workspace import Workspace

CHART = "chart.svg"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# A command sees the system's programs and no others. If Python is not among them, it is lent this one.
if shutil.which("python3", path=SYSTEM_PATH):
    workspace = Workspace()
else:
    workspace = Workspace(mounts=[sys.base_prefix], env={"PATH": f"{sys.base_prefix}/bin:{SYSTEM_PATH}"})

analyst = Agent(
    name="analyst",
    instructions=(
        "You draw charts of the CSV files in your workspace. Write a script with write_file, and run it "
        f"with python3 in the shell. It has only the standard library, and must write the SVG file {CHART}. "
        "Then say in a sentence what the chart shows."
    ),
    capabilities=[workspace],
    limits=Limits(steps=15),
)


async def main(table: Path, wish: str) -> None:
    if not workspace.sandbox.is_confined:
        sys.exit("This example runs the model's code without asking, so it needs a sandbox.")
    async with Runtime(analyst) as runtime:
        result = await runtime.run(Message.user(wish, File(table)))  # The file appears in the workspace.
        print(f"To see its steps: stepwell show {result.thread}\n")
        if result.status != "completed":
            sys.exit(f"The run is {result.status}: {result.error}")
        files = await runtime.files(result.thread)
        if CHART not in files.paths:
            sys.exit(f"The analyst made no {CHART}. It says: {result.output!r}")
        Path(CHART).write_bytes(await files.read(CHART))
    print(f"Saved {CHART}. The analyst says: {result.output!r}")


if __name__ == "__main__":
    table = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("sales.csv")
    asyncio.run(main(table, " ".join(sys.argv[2:]) or "Draw a bar chart of the total for each month."))
