"""Helpers for the tests of sandboxes."""

import asyncio
import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from stepwell import Runtime
from stepwell.workspace.sandboxes import bubblewrap
from tests.support.workspaces import coder, contents, do, sh

PODMAN = {
    "host": {
        "security": {"rootless": False},
        "serviceIsRemote": False,
        "cgroupVersion": "v2",
        "cgroupControllers": [],
    }
}


class StandIn:
    """A program to use in place of `podman` or `docker`. `stand_in_engine.py` lists its settings."""

    def __init__(self, folder, **settings):
        self.folder = folder / "engine"
        self.folder.mkdir()
        self.program = str(self.folder / "engine")
        source = Path(__file__).with_name("stand_in_engine.py").read_text()
        Path(self.program).write_text(f"#!{sys.executable} -IS\n{source}")
        Path(self.program).chmod(0o755)
        self.set(**settings)

    def set(self, **settings):
        # A real container outlives the process that asked for it.
        bwrap = [shutil.which("bwrap"), *(x for x in bubblewrap._system(False) if x != "--die-with-parent")]
        usual = {"info": PODMAN, "bwrap": bwrap, "as": bubblewrap._shell()[:-2]}
        (self.folder / "settings").write_text(json.dumps(usual | settings))

    def calls(self, verb):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [call for call in calls if call[0] == verb]


async def told_of(command, source=None, **options):
    async with Runtime(coder(source, **options)) as runtime:
        [told] = await do(runtime, sh(command), thread=(thread := uuid4().hex))
        return told, await contents(runtime, thread)


def running(words):
    """The processes that have these words in their arguments."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [file] if words.encode() in file.read_bytes() else []
    return found


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)
