"""Holds a job's thread against what the job must leave, and looks for processes that outlived a command."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from stepwell.kernel import records as r
from tests.support.workspaces import contents


async def problems(runtime, job, figures: Counter) -> list[str]:
    found, answer = [], None
    for thread in [job.name, *(child.id for child in await runtime.threads(parent=job.name))]:
        figures["children"] += thread != job.name
        async for record in runtime.events(thread, follow=False):
            figures["calls that were made again"] += isinstance(record, r.CallDeferred)
            if isinstance(record, r.PendingOpened):
                found.append(f"{thread}: someone was asked: {record.item.reason}")
            elif isinstance(record, r.RunEnded) and record.reason != "answer":
                found.append(f"{thread}: its run ended in {record.reason}: {record.error}")
            elif isinstance(record, r.ModelReplied) and thread == job.name:
                answer = record.message.text
    if answer != job.answer:
        found.append(f"{job.name}: the model was told of other files than its calls add up to.")
    files = await contents(runtime, job.name)
    for path in sorted(files.keys() | job.files.keys()):
        if files.get(path) != job.files.get(path):
            found.append(f"{job.name}: {path} holds {files.get(path)!r}, and not {job.files.get(path)!r}.")
    return found


def processes_of(marker: str, folder: Path) -> dict[int, str]:
    """The programs of this storm's commands, and of the sandboxes around them, by their ids."""
    found, signs = {}, (f"sleep {marker}".encode(), os.fsencode(f"--bind {folder}/caches/"))
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            arguments = (entry / "cmdline").read_bytes().replace(b"\0", b" ")
            if any(sign in arguments for sign in signs):
                found[int(entry.name)] = (entry / "comm").read_text().strip()
    return found
