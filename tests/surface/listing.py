"""The public surface as text: one line for each name, signature, flag, route and stored struct."""

import enum
import inspect
import typing
from importlib import import_module

import msgspec
from typer.main import get_command

from stepwell import Agent, Memory, RunInfo, ThreadInfo
from stepwell.api.workflow import WorkflowSpec
from stepwell.cli.entry import _build
from stepwell.kernel.format.memory import Page
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.inputs import MailItem
from stepwell.kernel.records import Record
from stepwell.server import Server
from stepwell.stores.protocol import PendingRow

MODULES = (
    "stepwell",
    "stepwell.errors",
    "stepwell.events",
    "stepwell.models",
    "stepwell.testing",
    "stepwell.testing.evals",
    "stepwell.mcp",
    "stepwell.a2a",
    "stepwell.workspace",
    "stepwell.guards",
    "stepwell.server",
    "stepwell.kernel",
)
UNIONS = {
    "stepwell.kernel.actions": "Action",
    "stepwell.kernel.inputs": "Input",
    "stepwell.kernel.records": "Record",
}
RETURNED = (
    "stepwell.api.tool:Tool",
    "stepwell.kernel.format.run_result:Reason",
    "stepwell.kernel.format.run_result:UnknownCall",
    "stepwell.memory.host:ScopeMemory",
    "stepwell.runtime.queries.snapshots:NodeInfo",
    "stepwell.runtime.inbox:InboxSender",
)
"""Users get these from a call, and have no need to import them."""
INTERNAL = {
    *(
        f"AgentSpec.{name}"
        for name in (
            "graph",
            "is_remote",
            "needs_input",
            "takes_as_input",
            "team",
            "tools_for_parent",
            "warn_of_idle_rules",
            "with_text_as_input",
        )
    ),
    *(
        f"RunRequest.{name}"
        for name in (
            "tool_to_run",
            "frontend_aliases",
            "has_task",
            "lineage",
            "start_time",
            "top_agent",
            "turns",
        )
    ),
    *(f"RemoteAgent.{name}" for name in vars(WorkflowSpec) if not name.startswith("_")),
    *(f"RunInfo.{name}" for name in ("accepted_seq", "ended_seq", "fingerprint")),
    *(f"{name}.tools" for name in ("Knowledge", "Skills")),
    *(
        f"{name}.__init__"
        for name in ("ActionResult", "InboxSender", "Ref", "Rule", "ScopeMemory", "Tool", "Verifier")
    ),
    *(
        "Milestone.phase",
        "Rule.covers",
        "RunResult.answer",
        "RunResult.typed",
        "StreamRule.channels",
        "Tool.bind",
    ),
}
"""Members that the package's own modules share, and that no page of the manual names."""


def _default(value):
    if isinstance(value, enum.Enum):
        return repr(value.value)
    return repr(value) if value is None or value == () or type(value) in (bool, int, float, str) else "..."


def signature(function):
    """Without types, whose spelling differs between versions of Python."""
    words, last = [], None
    for name, parameter in inspect.signature(function).parameters.items():
        kind = parameter.kind
        if name in ("self", "cls") or name.startswith("_") or f"{function.__name__}.{name}" in INTERNAL:
            continue
        if last is parameter.POSITIONAL_ONLY and kind is not last:
            words.append("/")
        keys = [*getattr((typing.get_args(parameter.annotation) or [0])[0], "__optional_keys__", ())]
        is_named = kind is parameter.KEYWORD_ONLY or (kind is parameter.VAR_KEYWORD and keys)
        if is_named and last not in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL):
            words.append("*")
        if kind is parameter.VAR_KEYWORD:
            words += [f"{key}=..." for key in sorted(keys)] or [f"**{name}"]
        else:
            given = "" if parameter.default is parameter.empty else f"={_default(parameter.default)}"
            words.append(f"{'*' * (kind is parameter.VAR_POSITIONAL)}{name}{given}")
        last = kind
    return f"({', '.join(words)})"


def _describe(name, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        is_async = inspect.iscoroutinefunction(value) or inspect.isasyncgenfunction(value)
        yield f"{'async ' * is_async}{name}{signature(value)}"
    elif not inspect.isclass(value):
        yield name
    elif issubclass(value, enum.Enum):
        yield f"{name}: {', '.join(member.value for member in value)}"
        yield from _members(name, value, [member.name for member in value])
    elif issubclass(value, BaseException):
        yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        is_plain = value.__init__ is object.__init__ and not issubclass(value, msgspec.Struct)
        is_plain |= f"{value.__name__}.__init__" in INTERNAL
        yield name if is_plain or getattr(value, "_is_protocol", False) else f"{name}{signature(value)}"
        yield from _members(
            name, value, getattr(value, "__struct_fields__", getattr(value, "__dataclass_fields__", ()))
        )


def _members(name, kind, fields):
    """Less those that it has from a class which is listed itself."""
    listed = [value for _, _, value in exports() if value is not kind]
    ours = [base for base in kind.__mro__ if base.__module__.startswith("stepwell") and base not in listed]
    for member in sorted({member for base in ours for member in vars(base)} - {*fields}):
        if not member.startswith("_") and not {f"{base.__name__}.{member}" for base in ours} & INTERNAL:
            yield from _describe(f"{name}.{member}", getattr(kind, member))


def exports():
    return [
        (path, name, getattr(import_module(path), name))
        for path in MODULES
        for name in import_module(path).__all__
    ]


def python():
    found = exports()
    for path, union in UNIONS.items():
        found += [
            (path, kind.__name__, kind) for kind in typing.get_args(getattr(import_module(path), union))
        ]
    for path, name in (place.split(":") for place in RETURNED):
        found.append(("(returned)", name, getattr(import_module(path), name)))
    seen = {}
    for path, name, value in found:
        if (first := seen.setdefault(id(value), f"{path}.{name}")) != f"{path}.{name}":
            yield f"{path}.{name} is {first}"
        else:
            yield from _describe(first, value)


def commands(command=None, path="stepwell"):
    command = command or get_command(_build())
    words = [
        "|".join(sorted(x.opts)) if x.opts[0].startswith("-") else x.name.upper() + "?" * (not x.required)
        for x in command.params
    ]
    yield " ".join([path, *words])
    for name, below in sorted(getattr(command, "commands", {}).items()):
        yield from commands(below, f"{path} {name}")


def routes():
    app = Server(Agent(name="a"), token="x" * 32, store=":memory:")._routes()
    spec = app.openapi()
    for path, methods in sorted(spec["paths"].items()):
        for method, operation in sorted(methods.items()):
            names = [x["name"] for x in operation.get("parameters", ()) if x["in"] != "path"]
            yield " ".join([method.upper(), path, *sorted(names)])
    for route in app.routes:
        if getattr(route, "path", None) not in (None, *spec["paths"]):
            yield f"{'|'.join(sorted(getattr(route, 'methods', None) or ['GET']))} {route.path}"
    for name, schema in sorted(spec["components"]["schemas"].items()):
        required = schema.get("required", ())
        fields = [field + "?" * (field not in required) for field in schema.get("properties", ())]
        yield f"JSON {name}: {' '.join(sorted(fields or map(str, schema.get('enum', ()))))}"


def _structs(node, found):
    if isinstance(node, msgspec.inspect.StructType):
        if node.cls in found:
            return
        found[node.cls] = node
    for value in msgspec.structs.astuple(node) if isinstance(node, msgspec.Struct) else node:
        if isinstance(value, msgspec.inspect.Type | msgspec.inspect.Field | tuple):
            _structs(value, found)


def shapes(*kinds):
    """Each struct that these may hold, as it is encoded."""
    _structs(msgspec.inspect.multi_type_info(kinds), found := {})
    for kind in sorted(found, key=lambda kind: (kind.__name__, kind.__module__)):
        fields = [
            field.encode_name + ("" if field.required else f"={_default(field.default)}")
            for field in found[kind].fields
        ]
        yield " ".join([f"{found[kind].tag or kind.__name__}:", *fields])


def text():
    stored = shapes(Record, MailItem, StatusDetails, Page, Memory, PendingRow, RunInfo, ThreadInfo)
    sections = {"Python": python(), "Commands": commands(), "Routes": routes(), "Stored": stored}
    return "\n".join(
        f"# {title}\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections.items()
    )
