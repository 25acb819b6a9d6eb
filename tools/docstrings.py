"""Fits what Griffe reads from the source to the API reference. `mkdocs.yml` loads this as an extension."""

import inspect
import re
from contextlib import suppress

import griffe
import msgspec

from tools import manual

KINDS = {
    inspect.Parameter.POSITIONAL_OR_KEYWORD: griffe.ParameterKind.positional_or_keyword,
    inspect.Parameter.KEYWORD_ONLY: griffe.ParameterKind.keyword_only,
}


def _add_constructor(described, kind):
    """A struct's constructor is made at run time, so the source does not show it."""
    parameters = [griffe.Parameter("self")]
    for name, parameter in inspect.signature(kind).parameters.items():
        if name in manual.fields(kind):
            field = described.all_members[name]
            parameters.append(
                griffe.Parameter(
                    name, annotation=field.annotation, kind=KINDS[parameter.kind], default=field.value
                )
            )
    described.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))


def _spelt_out(annotation, scope):
    """An alias of a `Literal`, such as `OnBusy`, tells a reader less than its values do."""
    if isinstance(annotation, griffe.ExprName) and annotation.canonical_path.startswith("stepwell."):
        with suppress(KeyError):
            named = scope.modules_collection[annotation.canonical_path]
            if named.is_attribute and str(named.value).startswith("Literal["):
                return named.value
    return annotation


def _tidy(described):
    described.labels -= {"class-attribute", "instance-attribute", "module-attribute", "cached"}
    if described.is_attribute:
        described.annotation = _spelt_out(described.annotation, described)
    if described.is_function:
        described.parameters = griffe.Parameters(*(x for x in described.parameters if x.name[0] != "_"))
        for parameter in described.parameters:
            parameter.annotation = _spelt_out(parameter.annotation, described)
    for section in described.docstring.parsed if described.docstring else ():
        if isinstance(section, griffe.DocstringSectionText):
            section.value = re.sub(r"`docs/([\w/-]+\.md)`", _link, section.value)
        elif isinstance(section, griffe.DocstringSectionParameters):
            # `unpack_typeddict` lists each option, even one that has no description.
            section.value = [x for x in section.value if x.description]


def _link(match):
    title = (manual.ROOT / "docs" / match[1]).read_text("utf-8").partition("\n")[0].lstrip("# ")
    return f"[{title}](../../{match[1]})"


class Reference(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for names in manual.public_names().values():
            for value in names.values():
                if inspect.isclass(value) and issubclass(value, msgspec.Struct):
                    _add_constructor(pkg[f"{value.__module__}.{value.__name__}".partition(".")[2]], value)

    def on_module(self, *, mod, **_):
        _tidy(mod)

    def on_class(self, *, cls, **_):
        _tidy(cls)

    def on_function(self, *, func, **_):
        _tidy(func)  # `on_object` would come too early, before `unpack_typeddict` has added the options.

    def on_attribute(self, *, attr, **_):
        _tidy(attr)
