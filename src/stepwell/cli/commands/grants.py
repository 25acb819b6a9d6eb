"""`grants` and `revoke`."""

from typing import Annotated

from typer import Argument, Context, Option

from stepwell.cli.display import escaping, wording
from stepwell.cli.invocation import Invocation
from stepwell.cli.options import AsJson, Store


def grants(
    ctx: Context,
    thread: Annotated[
        str | None, Option("--thread", metavar="ID", help="Only those that hold in this thread.")
    ] = None,
    owner: Annotated[str | None, Option("--owner", metavar="NAME", help="Only this owner's.")] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """List what is allowed without asking, oldest first.

    The --json document has grants.
    """
    cli = Invocation(ctx, store, as_json)
    terminal, found = cli.terminal, cli.do(lambda runtime: runtime.grants(thread, owner=owner))
    if as_json:
        terminal.document(grants=[grant.to_dict() for grant in found])
    elif not found:
        terminal.err.line(f"There are no grants{'' if thread is None and owner is None else ' that match'}.")
    else:
        for grant in found:
            given = f"  given{wording.by(grant.by)} at {escaping.local_time(grant.at)}"
            terminal.out.line((escaping.exact(grant.id), "bold"), (given, "dim"))
            terminal.out.line(f"  {wording.grant(grant)}")
        terminal.suggest("End one with:", cli.hints.command("revoke", "ID"))
    return 0


def revoke(
    ctx: Context,
    grant_id: Annotated[str, Argument(metavar="ID", help="From `stepwell grants`.")],
    store: Store = None,
    as_json: AsJson = False,
) -> int:
    """End a grant, so that its calls are asked about again.

    The --json document has revoked, which is the id.
    """
    cli = Invocation(ctx, store, as_json)
    cli.do(lambda runtime: runtime.revoke(grant_id))
    if as_json:
        cli.terminal.document(revoked=grant_id)
    else:
        cli.terminal.out.line(escaping.exact(f"Revoked: {grant_id}"))
    return 0
