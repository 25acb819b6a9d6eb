"""`code`."""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from stepwell.cli import files
from stepwell.cli.display import escaping
from stepwell.cli.display.hints import Hints
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson
from stepwell.errors import UsageError
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.validation import check_request

if TYPE_CHECKING:
    from stepwell.cli.coding.toolchain import Toolchain


def code(
    ctx: Context,
    folder: Annotated[str, Argument(metavar="FOLDER", help="The project.")] = ".",
    prompt: Annotated[
        str | None,
        Option("--prompt", "-p", metavar="TEXT", help="Do one task in a new thread. - reads standard input."),
    ] = None,
    apply: Annotated[bool, Option("--apply", help="Write the changes into FOLDER, and exit.")] = False,
    new: Annotated[
        bool, Option("--new", help="Start afresh, and not with the folder's last thread.")
    ] = False,
    thread: Annotated[str | None, Option("--thread", metavar="ID", help="Go on with this thread.")] = None,
    model: Annotated[
        str | None, Option("--model", metavar="SPEC", help="As in openai:NAME. It is remembered for FOLDER.")
    ] = None,
    network: Annotated[bool, Option("--network", help="Let commands use the network.")] = False,
    image: Annotated[
        str | None,
        Option(
            "--image", metavar="IMAGE", help="Run commands in a container. It is remembered; '' for none."
        ),
    ] = None,
    mount: Annotated[
        list[str] | None,
        Option("--mount", metavar="PATH", help="Let commands read this. Repeat it for more."),
    ] = None,
    path: Annotated[
        list[str] | None, Option("--path", metavar="FOLDER", help="Mount this, and put it first on PATH.")
    ] = None,
    env: Annotated[
        list[str] | None, Option("--env", metavar="NAME[=VALUE]", help="A variable for commands.")
    ] = None,
    no_toolchain: Annotated[
        bool, Option("--no-toolchain", help="Do not look for the project's Python and Node.")
    ] = False,
    store: Annotated[
        str | None,
        Option("--store", metavar="PATH|URL", help="Default: STEPWELL_STORE, else a file outside FOLDER."),
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Work on a project with a coding agent, which changes only its own copy until you apply.

    With --prompt or --apply, the --json document has the keys of `run` if a turn ran, and changes, applied
    (null if nothing was applied) and conflicts.
    """
    from stepwell.cli.coding import toolchain
    from stepwell.cli.coding.agent import coder
    from stepwell.cli.coding.conversation import Conversation
    from stepwell.cli.coding.project import Last, Project
    from stepwell.workspace import Container, Workspace

    if new and thread is not None:
        raise UsageError("Give either --new or --thread.")
    if prompt is None and ((as_json and not apply) or (new and apply)):
        raise UsageError(f"{'--new with --apply' if apply else '--json'} needs a task. Add --prompt TEXT.")
    prompt = files.read_prompt() if prompt == files.STDIN else prompt
    check_request(RunRequest(thread, () if prompt is None else prompt))
    project = Project(folder)
    is_chosen = store is not None or bool(os.environ.get("STEPWELL_STORE"))
    cli = Invocation(ctx, store if is_chosen else str(project.store), as_json, create=True)
    last = project.last()
    image = (last.image if image is None else image) or None  # Forgetting it would weaken the sandbox.
    tools = toolchain.Toolchain() if no_toolchain or image is not None else toolchain.find(project.folder)
    _add_given(tools, mount or [], path or [])
    sandbox = Workspace().sandbox if image is None else Container(image)
    workspace = {
        "network": network,
        "sandbox": sandbox,
        "env": _variables(env or []),
        "mounts": sorted(set(tools.mounts)),
        "setup": tools.setup(),
    }
    command = partial(
        Hints(None if store is None else cli.location.name).command,
        "code",
        *([] if folder == "." else [folder]),
        network=network or None,
        image=image,
        mount=mount,
        path=path,
        env=[re.sub("=.*", "=VALUE", each, flags=re.S) for each in env or []],  # A value may be a secret.
        no_toolchain=no_toolchain or None,
    )
    model = last.model if model is None else model
    make_agent = partial(coder, project.folder, model, **workspace)
    talk = Conversation(cli, project, make_agent, Last(model=model, image=image), command)
    if thread is None and not new and last.thread:
        thread = last.thread if prompt is None or talk.was_cut_off_at(last.thread, prompt) else None
    if apply and prompt is None:
        if thread is None:
            raise UsageError(f"There is no thread for {project.folder} yet. Add --prompt TEXT.")
        cli.thread(thread)
    talk.open(thread)
    _introduce(cli, tools, model, image, network=network, is_confined=sandbox.is_confined)
    return talk.once(prompt, applies=apply) if apply or prompt is not None else talk.chat()


def _add_given(tools: "Toolchain", mounts: list[str], path: list[str]) -> None:
    """A place is mounted at its own path, so that must not go through `..`."""
    if "" in (*mounts, *path):
        raise UsageError("--mount and --path take a path, and one of them is empty.")
    places = [Path(os.path.abspath(os.path.expanduser(x))) for x in (*path, *mounts)]  # noqa: PTH100, PTH111
    tools.path[:0] = places[: len(path)]
    tools.mounts += places
    tools.places += places


def _variables(given: list[str]) -> dict[str, str]:
    variables = {}
    for name, equals, value in (each.partition("=") for each in given):
        if not equals and name not in os.environ:
            raise UsageError(
                f"--env names the variable {name!r}, which is not set. Set it, or give NAME=VALUE."
            )
        variables[name] = value if equals else os.environ[name]
    return variables


def _introduce(
    cli: Invocation,
    tools: "Toolchain",
    model: str | None,
    image: str | None,
    *,
    network: bool,
    is_confined: bool,
) -> None:
    """A person should know what commands can reach before the first one runs."""
    model = (
        model or os.environ.get("STEPWELL_MODEL") or "local, which is too small for real work (see --model)"
    )
    places = ", ".join(map(str, dict.fromkeys(tools.places)))
    if is_confined:
        reach = f"have {'the' if network else 'no'} network" + (f", and can read {places}" if places else "")
        reach = f"run in the image {image}, and {reach}" if image else reach
    else:
        reach = "are not confined here, so each needs your approval (see --image)"
    cli.terminal.err.line((escaping.exact(f"The model is {model}. Commands {reach}."), "dim"))
    for warning in tools.warnings:
        cli.terminal.err.line((escaping.exact(warning), "yellow"))
