"""What users may rely on is written down, so that a break cannot pass unseen."""

import inspect
import os
import re
from importlib import import_module
from pathlib import Path

from stepwell import __version__
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.format.values import Tagged, digest
from tests.surface import listing
from tools import manual


def test_the_surface_is_as_recorded():
    """After adding to it, run this with STEPWELL_REWRITE=1. A line that goes or changes may break a user."""
    recorded = Path(__file__).with_name("surface.txt")
    if os.environ.get("STEPWELL_REWRITE"):
        recorded.write_text(listing.text(), "utf-8")
    assert listing.text().splitlines() == recorded.read_text("utf-8").splitlines()


def test_every_public_class_function_and_method_has_a_docstring():
    """The API reference is made of them."""
    missing = []
    for names in manual.public_names().values():
        for path, value in names.items():
            if inspect.isclass(value):
                source = manual.source(path)
                members = [source[name] for name in manual.members(value)]
                methods = [x for x in members if x.is_function or "property" in x.labels]
                missing += [x.path for x in (source, *methods) if not x.docstring]
            elif inspect.isfunction(value) and not value.__doc__:
                missing.append(path)
    assert missing == []


def test_the_reference_has_every_command_and_flag():
    sections = dict(part.split("\n", 1) for part in manual.command_page().split("\n## ")[1:])
    for line in listing.commands():
        shown = sections[re.match(r"[a-z]+( [a-z]+)*", line)[0]]
        assert [flag for flag in re.findall(r"--[\w-]+", line) if flag not in shown] == []


def test_a_change_to_the_state_comes_with_a_new_version():
    """A snapshot is trusted by the release that wrote it. Never change the entry of one that is released."""
    shapes = {"0.1.0": "76e972f5a909458c256d89bd", "0.2.0": "75e539c50e09cfff67255428"}
    assert digest(list(listing.shapes(State, *Slice.__subclasses__()))) == shapes[__version__]


def test_every_stored_tag_is_spelt_out():
    """Without one, msgspec takes the class's name, and a rename would change what is stored."""
    import_module("stepwell.server")
    kinds = [Tagged]
    for kind in kinds:
        kinds += kind.__subclasses__()
    assert [x for x in kinds if not x.__subclasses__() and x.__struct_config__.tag == x.__name__] == []
