"""`stepwell acp`: let an editor drive one of an app's agents."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from stepwell.cli import app as apps
from stepwell.cli.agent_file.working_folder import WorkingFolder
from stepwell.cli.invocation import Invocation
from stepwell.cli.loop import Interrupted
from stepwell.cli.options import AppArgument, By, Store, who
from stepwell.errors import missing_extra

AgentName = Annotated[str | None, Option("--agent", metavar="NAME", help="Which one, if APP has several.")]


def acp(ctx: Context, app: AppArgument, agent: AgentName = None, by: By = None, store: Store = None) -> int:
    """Serve an agent to an editor by the Agent Client Protocol, over standard input and output."""
    try:
        from stepwell.acp.serving import EditorServer
    except ImportError as error:
        raise missing_extra("acp", error) from None

    cli = Invocation(ctx, store, as_json=False, create=True)
    # Both are taken before the app loads, so that no tool or child process can eat a message or forge one.
    reading, writing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", closefd=False)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    loaded = apps.load(cli, app)
    chosen, new_id = loaded.choose(agent, None), cli.location.new_thread_id
    is_tied = any(isinstance(each.capability, WorkingFolder) for each in chosen.capabilities)
    only_in = Path.cwd() if is_tied else None
    with suppress(Interrupted):
        cli.do(
            lambda runtime: EditorServer(runtime, chosen, new_id, who(by), only_in).serve(reading, writing),
            loaded.agents,
        )
    return 0
