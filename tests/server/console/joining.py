"""A copy of the console with one script and one style sheet.

Fetching its sixty files would take most of a test's time. The test of `stepwell serve` loads them apart.
"""

import re
import shutil
from graphlib import TopologicalSorter

IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(.+)";$', re.M)
EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.M)
SHEET = re.compile(r'<link rel="stylesheet" href="console/(.+)" />')


def join(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)
    texts = {path.name: path.read_text("utf-8") for path in source.iterdir()}
    needs = {x.name: [name for _, name in IMPORT.findall(texts[x.name])] for x in source.glob("*.js")}
    modules = [_enclosed(name, texts[name]) for name in TopologicalSorter(needs).static_order()]
    (target / "main.js").write_text("\n".join(["const modules = {};", *modules]), "utf-8")
    first, *others = SHEET.findall(texts["index.html"])
    (target / first).write_text("".join(texts[name] for name in (first, *others)), "utf-8")
    page = SHEET.sub(lambda link: link[0] if link[1] == first else "", texts["index.html"])
    (target / "index.html").write_text(page, "utf-8")
    return target


def _enclosed(name, text):
    exports = ", ".join(exported for _, exported in EXPORT.findall(text))
    body = EXPORT.sub(r"\1", IMPORT.sub(r'const \1 = modules["\2"];', text))
    return f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();'
