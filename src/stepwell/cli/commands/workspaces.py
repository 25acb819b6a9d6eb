"""`files`, `diff`, `apply` and `rewind`."""

import base64
import codecs
import posixpath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from stepwell.cli import files as local_files
from stepwell.cli import rewinding
from stepwell.cli.display import diffs, escaping
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store, ThreadArgument
from stepwell.errors import NotFound, UsageError
from stepwell.runtime.runtime import Runtime

if TYPE_CHECKING:
    from stepwell.workspace import Files

MAX_JSON_FILE_BYTES = 16_000_000
At = Annotated[str | None, Option("--at", metavar="CURSOR", help="From `stepwell show`. Default: now.")]


def files(
    ctx: Context,
    thread: ThreadArgument,
    path: Annotated[str, Argument(metavar="PATH", help="A file to print, or a folder to list.")] = ".",
    at: At = None,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="Save the file here.")] = "-",
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List the files of a thread's workspace, or print or save one.

    A pipe or a file gets the exact bytes. The --json document has thread and files, each with path, size and
    change. For one file it has path, size, and one of text, base64 and output.
    """
    cli, target = Invocation(ctx, store, as_json), Path(output).expanduser()
    if output != "-":
        local_files.check_target(target, cli.location.path)

    async def work(runtime: Runtime) -> None:
        found, name = await runtime.files(thread, at), posixpath.normpath(path)
        below = [each for each in found.paths if name == "." or each.startswith(f"{name}/")]
        if below or name == ".":
            if output != "-":
                raise UsageError("--output saves one file. Give its PATH, or use `stepwell apply`.")
            _list(cli, thread, found, below)
        elif (size := _size(found, path)) is None:
            listing = cli.hints.command("files", thread, at=at)
            raise NotFound(f"The workspace has no file {path!r}. List its files with `{listing}`.")
        elif output != "-":
            with local_files.replacing(target) as file:
                async for piece in found.stream(path):
                    file.buffer.write(piece)
            if as_json:
                cli.terminal.document(thread=thread, path=path, size=size, output=output)
            else:
                cli.terminal.err.line(f"Wrote {escaping.count(size, 'byte')} to {escaping.exact(output)}.")
        elif as_json:
            cli.terminal.document(thread=thread, path=path, size=size, **await _content(found, path))
        else:
            await _print(cli, found, path)

    cli.do(work)
    return 0


def _size(found: "Files", path: str) -> int | None:
    """None if the path does not lead to a file of the workspace."""
    try:
        return found.size(path)
    except UsageError:
        return None


def _list(cli: Invocation, thread: str, found: "Files", paths: list[str]) -> None:
    if cli.terminal.wants_json:
        changes = found.changes()
        rows = [{"path": x, "size": _size(found, x), "change": changes.get(x)} for x in paths]
        cli.terminal.document(thread=thread, files=rows)
    elif paths:
        cli.terminal.out.line("\n".join(map(escaping.exact, paths)))
    else:
        cli.terminal.err.line("The workspace has no files.")


async def _content(found: "Files", path: str) -> dict[str, str | None]:
    if found.size(path) > MAX_JSON_FILE_BYTES:
        raise UsageError(f"--json holds a file of up to {MAX_JSON_FILE_BYTES:,} bytes. Add --output FILE.")
    data = await found.read(path)
    try:
        return {"text": data.decode(), "base64": None}
    except UnicodeDecodeError:
        return {"text": None, "base64": base64.b64encode(data).decode()}


async def _print(cli: Invocation, found: "Files", path: str) -> None:
    out, decoder, text = cli.terminal.out, codecs.getincrementaldecoder("utf-8")("backslashreplace"), "\n"
    async for piece in found.stream(path):
        if out.is_gone:
            return
        if not out.is_terminal:
            out.write_bytes(piece)
        elif b"\0" in piece:
            raise UsageError(f"{path!r} is not text. Save it with --output FILE.")
        else:
            out.write(escaping.prose(text := decoder.decode(piece)))
    if (rest := decoder.decode(b"", final=True)) or not text.endswith("\n"):
        out.line(rest)


def diff(
    ctx: Context,
    thread: ThreadArgument,
    at: At = None,
    since: Annotated[
        str | None, Option("--since", metavar="CURSOR", help="Compare with this point. Default: the source.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Print what a thread has changed in its workspace, as a patch.

    A pipe or a file gets the exact bytes, with binary files, so `stepwell diff THREAD | git apply` works. The
    --json document has thread, diff and changes, which maps each path to added, changed or deleted.
    """
    cli = Invocation(ctx, store, as_json)
    terminal = cli.terminal

    async def work(runtime: Runtime) -> None:
        found = await runtime.files(thread, at)
        earlier = None if since is None else await runtime.files(thread, since)
        text = await found.diff(earlier, binary=as_json or not terminal.out.is_terminal)
        if as_json:
            terminal.document(thread=thread, changes=found.changes(earlier), diff=text)
        elif not text:
            terminal.err.line("No file has changed.")
        elif terminal.out.is_terminal:
            diffs.show(terminal.out, text)
        else:
            terminal.out.write_bytes(text.encode())
            if count := text.count("\nBinary files "):
                terminal.suggest(
                    f"The patch lacks {escaping.count(count, 'file')} too large for it. Instead, use:",
                    cli.hints.command("apply", thread, "FOLDER", at=at),
                )

    cli.do(work)
    return 0


def apply(
    ctx: Context,
    thread: ThreadArgument,
    folder: Annotated[str, Argument(metavar="FOLDER", help="Usually the workspace's source.")],
    at: At = None,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Apply the work so far of a run that has not ended.")
    ] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Write a thread's changes into a folder, unless that has newer work.

    If the folder has newer work at any changed path, it names those paths, writes nothing and exits 1. The
    --json document has thread, folder and applied. After a conflict, the error has paths.
    """
    from stepwell.workspace import ApplyConflict

    cli, target = Invocation(ctx, store, as_json), local_files.folder(folder)
    terminal = cli.terminal

    view = cli.thread(thread)
    if view.run and not view.run.ended_seq and at is None and not unfinished:
        raise UsageError(
            f"Nothing was written, since the run of thread {thread!r} has not ended and its changes may be "
            f"half made. See where it is with `{cli.hints.command('show', thread)}`, or add --unfinished."
        )

    async def work(runtime: Runtime) -> list[str]:
        return await (await runtime.files(thread, at)).apply(target)

    cli.loop.farewell = "Some files may have been written. Run the same command again.\n"
    try:
        applied = cli.do(work)
    except ApplyConflict as conflict:
        if not as_json:
            raise
        terminal.document(
            status="error", error=str(conflict), kind="ApplyConflict", thread=thread, paths=conflict.paths
        )
        return 1
    if as_json:
        terminal.document(thread=thread, folder=folder, applied=applied)
        return 0
    for path in applied:
        terminal.out.line(escaping.exact(path))
    done = f"Applied {escaping.count(len(applied), 'file')}" if applied else "There was nothing to apply"
    terminal.err.line(f"{done} to {escaping.exact(str(target))}.")
    return 0


def rewind(
    ctx: Context,
    thread: ThreadArgument,
    back: Annotated[
        int | None, Option(min=1, metavar="N", help="Go to before the Nth last message. Default: 1.")
    ] = None,
    at: Annotated[str | None, Option("--at", metavar="CURSOR", help="Or to this point of `show`.")] = None,
    only_list: Annotated[bool, Option("--list", help="Only list the messages, with their N.")] = False,
    new_thread: Annotated[str | None, Option("--new-thread", metavar="ID", help="The new id.")] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """Start a thread with the conversation and files of an earlier point, and print its id.

    The old thread stays. The --json document has thread, source and at. With --list it has thread and
    messages, each with back, text, sent_at, source and at.
    """
    if (back is not None) + (at is not None) + only_list > 1 or (only_list and new_thread is not None):
        raise UsageError("Give only one of --back, --at and --list. --list makes no new thread.")
    cli = Invocation(ctx, store, as_json)
    if only_list:
        return _list_messages(cli, thread)
    source, moment = thread, f"at {escaping.exact(at or '')}"
    if at is None:
        point = rewinding.point(cli, thread, back or 1)
        source, at, moment = point.thread, point.cursor, rewinding.before(point)
    made = cli.do(lambda runtime: runtime.fork(source, at=at, new_thread=new_thread))
    if as_json:
        cli.terminal.document(thread=made, source=source, at=at)
        return 0
    cli.terminal.out.line(escaping.exact(made))
    cli.terminal.err.line(
        f"That new thread is as {escaping.exact(thread)} was {moment}. The old one is unchanged."
    )
    cli.terminal.suggest("Go on from there with:", cli.hints.command("run", "APP", "PROMPT", thread=made))
    return 0


def _list_messages(cli: Invocation, thread: str) -> int:
    found = rewinding.points(cli, thread)
    if cli.terminal.wants_json:
        rows = [
            {"back": back, "text": x.text, "sent_at": x.sent_at, "source": x.thread, "at": x.cursor}
            for back, x in enumerate(found, 1)
        ]
        cli.terminal.document(thread=thread, messages=rows)
    elif found:
        rewinding.show(cli.terminal.out, found)
    else:
        cli.terminal.err.line("There is no message to go back to.")
    return 0
