"""Children edit one repository at once. Their lead resolves a conflict, and you apply the result.

    python examples/parallel_edits/team.py

The model is STEPWELL_MODEL, else the local one. The repository is a scratch copy of `project`, under
`.stepwell`.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from stepwell import Agent, Limits, Rule, Runtime
from stepwell.workspace import ApplyConflict, Workspace

TASK = """Give each of these to an editor of its own, both at once:
- In prices.py, raise the tax to 25%.
- In shipping.py, make postage free from 4000 cents."""

# It has no workspace of its own, so each time that it is called it gets a fork of its lead's.
editor = Agent(
    name="editor",
    description="Makes one change to the repository. Tell it the file and the change.",
    instructions="Make the change that you are asked for, and add a line about it to the end of CHANGES.md.",
)


def lead_of(repository: Path) -> Agent:
    return Agent(
        name="lead",
        instructions="Your editors make the changes. If theirs conflict, merge them so that none is lost.",
        capabilities=[Workspace(repository)],
        subagents=[editor],
        rules=[Rule.deny("shell", reason="Use the file tools.")],  # So this example needs no sandbox.
        limits=Limits(steps=30),
    )


def visible(text: str) -> str:
    """Control characters are spelt out, so that nothing a model wrote can hide a line."""
    return "".join(x if x.isprintable() or x in "\n\t" else ascii(x)[1:-1] for x in text)


async def main(repository: Path) -> None:
    async with Runtime(lead_of(repository)) as runtime:
        result = await runtime.run(TASK)
        print(f"The repository is {repository}\nTo see the tree: stepwell show {result.thread}\n")
        if result.status != "completed":
            sys.exit(f"The run is {result.status}: {result.error}")
        files = await runtime.files(result.thread)
        if left := [path for path in files.paths if path.endswith(".conflict")]:
            sys.exit(f"The lead left conflicts: {left}")
        if not files.changes():
            sys.exit(f"Nothing was changed. The lead says: {result.output!r}")
        print(f"{visible(await files.diff())}\nApply? [y/N] ", end="", flush=True)
        if (await asyncio.to_thread(sys.stdin.readline)).strip().lower() != "y":
            print("The repository is as it was.")
            return
        try:
            print(f"Applied: {await files.apply(repository)}")
        except ApplyConflict as error:
            sys.exit(f"Nothing was applied, since you changed these meanwhile: {error.paths}")


if __name__ == "__main__":
    Path(".stepwell").mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="shop-", dir=".stepwell")).resolve()
    shutil.copytree(Path(__file__).with_name("project"), scratch, dirs_exist_ok=True)
    asyncio.run(main(scratch))
