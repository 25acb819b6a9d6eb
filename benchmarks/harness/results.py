"""One JSON file of samples, by workload and row, and the tables that are written from it."""

import argparse
import json
import os
import platform
import re
import sqlite3
import statistics
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.harness.environments import ROOT

Sample = dict[str, Any]
Rows = dict[str, list[Sample]]
"""The samples of one workload, by subject or case."""
NAMES = {
    "stepwell": "Stepwell",
    "langgraph": "LangGraph",
    "openai_agents": "OpenAI Agents",
    "agno": "Agno",
    "pydantic_ai": "Pydantic AI",
    "floor": "The floor",
    "floor:thread": "The floor, with a writer thread",
}
_PAGE = ROOT / "docs/operating/performance.md"


def label(subject: str) -> str:
    name, _, variant = subject.partition(":")
    return NAMES.get(subject) or f"{NAMES[name]} (`{variant}`)"


def median(samples: Iterable[Sample], key: str) -> float | None:
    values = [sample[key] for sample in samples if sample.get(key) is not None]
    return statistics.median(values) if values else None


def figure(value: object) -> str:
    """Three significant digits, or all of a large number."""
    if not isinstance(value, float | int):
        return "" if value is None else str(value)
    if isinstance(value, int) or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(figure, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def medians(rows: Rows, first: str, columns: Mapping[str, str]) -> str:
    """`columns` has a heading for each key of a sample."""
    lines = (
        [name, *(median(samples, key) for key in columns), len(samples)] for name, samples in rows.items()
    )
    return table([first, *columns.values(), "Samples"], lines)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--samples", type=int, help="instead of each workload's own number")
    parser.add_argument("--quick", action="store_true", help="small sizes, kept apart in .venv/bench-quick")
    parser.add_argument(
        "--output", type=Path, help="a folder for the results and the page, to leave docs/ alone"
    )
    parser.add_argument(
        "--report", action="store_true", help="measure nothing: write the page from the results"
    )


class Results:
    def __init__(self, options: argparse.Namespace) -> None:
        folder = options.output or (ROOT / ".venv" / "bench-quick" if options.quick else None)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        self.path = (folder or ROOT / "benchmarks") / "results.json"
        self.page = folder / _PAGE.name if folder else _PAGE

    def load(self) -> dict[str, Rows]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def merge(self, workload: str, rows: Rows) -> None:
        """Replaces these rows, and keeps the others."""
        everything = self.load()
        everything.setdefault(workload, {}).update(rows)
        everything.setdefault("machines", {})[workload] = [_machine()]
        rounded = json.loads(json.dumps(everything), parse_float=lambda text: float(f"{float(text):.5g}"))
        text = json.dumps(rounded, indent=1)
        self.path.write_text(re.sub(r"\n {4}|\n {3}(?=})", " ", text) + "\n")  # A sample a line.

    def publish(self, tables: Mapping[str, str]) -> None:
        """Puts each between `<!-- bench: NAME -->` and `<!-- /bench -->`."""
        text = (self.page if self.page.exists() else _PAGE).read_text()
        for name, body in tables.items():
            before, marker, rest = text.partition(f"<!-- bench: {name} -->")
            if not marker:
                raise LookupError(f"{self.page} has no place for the table {name!r}. Add its markers.")
            text = f"{before}{marker}\n\n{body}\n\n{rest[rest.index('<!-- /bench -->') :]}"
        self.page.write_text(text)


def _machine() -> Sample:
    return {
        "date": date.today().isoformat(),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "load": os.getloadavg()[0],
    }
