"""Builds the manual as a site, with a reference that comes from the docstrings and the command's help.

`make docs` runs this. What counts as public is decided by `tests/surface/listing.py`.
"""

import inspect
import json
import re
import shutil
import subprocess
import sys
import typing
from functools import cache
from importlib import import_module
from pathlib import Path

import griffe
from typer.main import get_command

from stepwell.cli.commands import mcp
from stepwell.cli.entry import _build
from tests.surface import listing

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "build/docs"
SITE = ROOT / "build/site"
MERMAID = ROOT / ".venv/mermaid/node_modules/@mermaid-js/tiny/dist/mermaid.tiny.js"
RETURNED = "returned"


def public_names():
    """For each page of the reference, the dotted path and the value of each name on it."""
    modules = map(import_module, listing.MODULES)
    pages = {x.__name__: {f"{x.__name__}.{name}": getattr(x, name) for name in x.__all__} for x in modules}
    for place in listing.RETURNED:
        module, name = place.split(":")
        pages.setdefault(RETURNED, {})[f"{module}.{name}"] = getattr(import_module(module), name)
    for module, union in listing.UNIONS.items():
        kinds = typing.get_args(getattr(import_module(module), union))
        pages[module] = {f"{kind.__module__}.{kind.__name__}": kind for kind in kinds}
    return pages


def fields(kind):
    names = getattr(kind, "__struct_fields__", None) or getattr(kind, "__dataclass_fields__", ())
    return [x for x in names if x[0] != "_" and f"{kind.__name__}.{x}" not in listing.INTERNAL]


def members(kind):
    """The public methods, properties and constants of a class."""
    return [re.match(r"(?:async )?\.(\w+)", line)[1] for line in listing._members("", kind, fields(kind))]


@cache
def source(path):
    """What Griffe reads of a name in the source. Python itself does not keep the docstring of a field."""
    if path == "stepwell":
        return griffe.load(path, search_paths=[ROOT / "src"])
    return source("stepwell")[path.removeprefix("stepwell.")]


def _entry(path, value):
    if not inspect.isclass(value):
        return f"::: {path}\n"
    # The signature shows every field, so only those with a docstring have an entry too.
    described = [name for name in fields(value) if source(path)[name].has_docstring]
    options = {"members": [*described, *getattr(value, "__members__", ()), *members(value)]}
    if not options["members"]:
        options["inherited_members"] = False  # With an empty list, they would all be shown.
    if issubclass(value, BaseException):
        options["show_bases"] = True
    if f"{value.__name__}.__init__" in listing.INTERNAL:
        options["merge_init_into_class"] = False
    return f"::: {path}\n    options: {json.dumps(options)}\n"


def module_pages():
    """A name that several modules export is described on the first of their pages."""
    described = {}
    for page, names in public_names().items():
        if page == RETURNED:
            title, about = "Returned types", "Calls return these, so you have no need to import them."
        else:
            title, about = page, inspect.getdoc(import_module(page))
        entries, links = [], []
        for path in sorted(names, key=lambda path: path.rpartition(".")[2].lower()):
            if inspect.ismodule(value := names[path]):
                links.append(f"[`{path.rpartition('.')[2]}`]({path}.md)")
            elif (first := described.setdefault(id(value), (page, path))) == (page, path):
                entries.append(_entry(path, value))
            else:
                links.append(f"[`{path.rpartition('.')[2]}`]({first[0]}.md#{first[1]})")
        also = [f"This module also exports {', '.join(links)}.\n"] if links else []
        yield f"{page}.md", "\n".join([f"# {title}\n\n{about}\n", *also, *entries])


def _help_sections(command, path, parent=None):
    context = command.context_class(command, info_name=path.split()[-1], parent=parent, terminal_width=80)
    yield f"## {path}\n\n```text\n{command.get_help(context)}\n```\n"
    below = getattr(command, "commands", {})
    if isinstance(command, mcp.Command):
        below = {name: mcp.verb_command(name) for name in mcp.VERBS}
    for name, verb in below.items():
        yield from _help_sections(verb, f"{path} {name}", context)


def command_page():
    opening = (
        "# Commands and options\n\nThis is what `--help` prints. [The command](../command.md) has the rest.\n"
    )
    return "\n".join([opening, *_help_sections(get_command(_build()), "stepwell")])


def generated_pages():
    return {"commands.md": command_page(), **dict(module_pages())}


def _draw_diagrams_locally():
    """Unless a page has loaded Mermaid itself, the theme fetches it from a CDN."""
    for page in PAGES.rglob("*.md"):
        if "```mermaid" not in (text := page.read_text("utf-8")):
            continue
        if MERMAID.exists():
            shutil.copy(MERMAID, PAGES)
            up = "../" * (len(page.relative_to(PAGES).parts) - 1)
            text += f'\n<script src="{up}{MERMAID.name}"></script>\n'
        else:
            print(f"Mermaid is not installed, so the diagrams in {page.name} are shown as text.")
            text = text.replace("```mermaid", "```text")
        page.write_text(text, "utf-8")


def _loads_from_other_hosts():
    tag = r"""<(?:script|link|img|iframe|source|video|audio)\b[^>]*\b(?:src|href)=["']?(?:https?:)?//[^>]*>"""
    for page in SITE.rglob("*.html"):
        for found in re.findall(tag, page.read_text("utf-8")):
            yield f"{page.relative_to(ROOT)} loads from another host: {found}"


def main():
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES)
    (generated := PAGES / "reference/generated").mkdir()
    for name, text in generated_pages().items():
        (generated / name).write_text(text, "utf-8")
    _draw_diagrams_locally()
    if subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT):
        sys.exit("The site did not build. A path in build/docs is a copy of the same one in docs.")
    if problems := "\n".join(_loads_from_other_hosts()):
        sys.exit(problems)
    print("To read it: python -m http.server --bind 127.0.0.1 --directory build/site")


if __name__ == "__main__":
    main()
