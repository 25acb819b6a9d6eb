"""An agent that writes a report with a shell command, in its own copy of a folder.

Its model is scripted, because the demo must know what the command does in order to kill it halfway.
"""

import os
from pathlib import Path

from stepwell import Agent
from stepwell.testing import ScriptedModel, call
from stepwell.workspace import Workspace

BOOKS = Path(__file__).with_name("books")
# It appends, so a second run on top of a half-finished one would list A77 twice.
COMMAND = "echo A77 42.00 >> refunds.txt; sleep $PAUSE; echo B12 18.50 >> refunds.txt"

workspace = Workspace(source=BOOKS, env={"PAUSE": os.environ.get("PAUSE_SECONDS", "0")})
agent = Agent(
    ScriptedModel([call("shell", command=COMMAND), "The report lists both refunds."]),
    name="bookkeeper",
    capabilities=[workspace],
)
