"""The manual is true: its code runs, its links lead somewhere, and its diagram is the table."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from stepwell.kernel import TRANSITIONS, Action, LoopState
from tests.support.model_server import ModelServer, calls
from tools import manual

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def code(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if code(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code(page), "utf-8")
    # The README's agent names no model, so it gets this scripted one.
    with ModelServer(calls(("refund_order", {"order_id": "A77"})), "It is refunded.") as server:
        environment = {**os.environ, **server.environment, "STEPWELL_MODEL": "openai:scripted"}
        done = subprocess.run(
            [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    if page.name == "README.md":
        assert done.stdout == "It is refunded.\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_and_tests_that_a_page_names_exist(page):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", text):
        titles = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text("utf-8"), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor
    for path, test in re.findall(r"`((?:tests|examples|benchmarks)/[\w/.]+)(?:::(\w+))?`", text):
        assert (ROOT / path).exists(), path
        assert not test or f"def {test}(" in (ROOT / path).read_text("utf-8"), test


def test_the_navigation_has_every_page():
    listed = re.findall(r"[\w/.-]+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    written = [page.relative_to(ROOT / "docs").as_posix() for page in (ROOT / "docs").rglob("*.md")]
    generated = [f"reference/generated/{name}.md" for name in ("commands", *manual.public_names())]
    assert sorted(listed) == sorted(written + generated)


def test_the_reference_names_every_action():
    page = (ROOT / "docs/reference/api.md").read_text("utf-8")
    assert [kind.__name__ for kind in get_args(Action) if f"`{kind.__name__}`" not in page] == []


def test_the_diagram_is_the_transition_table():
    """After a change to the table, run this with STEPWELL_REWRITE=1."""
    edges = [
        f"    {here.contract_name} --> {there.contract_name}\n"
        for here, targets in TRANSITIONS.items()
        for there in sorted(targets - {LoopState.CANCELLED})
    ]
    diagram = f"```mermaid\nstateDiagram-v2\n    [*] --> Starting\n{''.join(edges)}```"
    page = ROOT / "docs/reference/api.md"
    if os.environ.get("STEPWELL_REWRITE"):
        page.write_text(re.sub(r"```mermaid\n.*?```", diagram, page.read_text("utf-8"), flags=re.S), "utf-8")
    assert diagram in page.read_text("utf-8")
