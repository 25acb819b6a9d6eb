"""The process whose start is timed. It is apart so that it imports little but its subject."""

from benchmarks.subjects.script import PROMPT, open_subject


async def ask(subject: str, store: str, url: str) -> str:
    """Returns the time at which the server got the request."""
    return await (await open_subject(subject, store, url=url, model="clock")).run("t", PROMPT)
