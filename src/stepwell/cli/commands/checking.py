"""`stepwell check`: try a model's features with the user's own key."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from stepwell.cli.display import wording
from stepwell.cli.display.terminal import Terminal
from stepwell.cli.invocation import Process
from stepwell.cli.options import AsJson, json_object
from stepwell.errors import UsageError
from stepwell.models import resolve

if TYPE_CHECKING:
    from stepwell.cli.checks.trial import Finding

_STYLES = {"passed": "green", "failed": "bold red"}
_NAME_COLUMNS = len("code_execution") + 2
_STATUS_COLUMNS = len("not offered") + 2


def check(
    ctx: Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A model's spec, such as anthropic:NAME.")],
    only: Annotated[
        list[str] | None, Option("--only", metavar="PROBES", help="Run `text` and these, such as pdf,cache.")
    ] = None,
    skip: Annotated[list[str] | None, Option("--skip", metavar="PROBES", help="Leave these out.")] = None,
    file_search: Annotated[
        str | None, Option("--file-search", metavar="JSON", help="The options of the provider's file_search.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Try each feature of a model with a few small calls, which the provider bills.

    It makes about 25 calls, each with a reply of at most 4,096 tokens. The cost that it prints leaves out
    searches and containers. It exits 1 if a probe fails. A feature that the model does not offer is no
    failure, and a weak model can fail a probe on a sound server.

    The probes are text, streaming, unstreamed, tool_call, parallel_calls, tool_choice, typed_output,
    reasoning, image, pdf, web_search, web_fetch, code_execution, file_search, citations, tool_search, usage
    and cache. `text` runs first, and nothing else is tried if it fails. `file_search` is skipped unless you
    give --file-search.

    The --json document has status, model, usage and probes, each with probe, status, detail and warnings.
    """
    from stepwell.cli.checks.probes import FIRST, PROBES
    from stepwell.cli.checks.trial import Check, Finding, run_probe

    process: Process = ctx.obj
    terminal = process.terminal
    terminal.wants_json = as_json
    wanted = {FIRST} | (_named(only or PROBES, PROBES) - _named(skip or (), PROBES))
    options = None if file_search is None else json_object("--file-search", file_search)
    shared, findings = Check(resolve(model), options), list[Finding]()
    for name in (name for name in PROBES if name in wanted):
        findings.append(finding := process.loop.run(run_probe(shared, name, PROBES[name])))
        if not as_json:
            _print(terminal, finding)
        if name == FIRST and finding.status == "failed":
            break
    has_failed = any(finding.status == "failed" for finding in findings)
    if as_json:
        status = "failed" if has_failed else "passed"
        terminal.document(status=status, model=shared.model.name, probes=findings, usage=shared.usage)
    elif findings[0].status == "failed":
        terminal.err.line("Stopped, since the plainest request failed.")
    else:
        unpriced = ", cost unknown" if shared.usage.cost is None else ""
        terminal.out.line(f"{len(shared.replies)} replies, {wording.tokens(shared.usage)}{unpriced}")
    return int(has_failed)


def _named(given: Collection[str], known: Collection[str]) -> set[str]:
    names = {name.strip() for each in given for name in each.split(",")}
    if unknown := sorted(names.difference(known)):
        raise UsageError(f"There is no probe {unknown[0]!r}. The probes are: {', '.join(known)}.")
    return names


def _print(terminal: Terminal, finding: "Finding") -> None:
    status = finding.status.replace("_", " ")
    detail = " ".join(" ".join([finding.detail, *finding.warnings]).split())
    gap = " " * (_STATUS_COLUMNS - len(status)) if detail else ""
    terminal.out.line(finding.probe.ljust(_NAME_COLUMNS), (status, _STYLES.get(status, "dim")), gap, detail)
