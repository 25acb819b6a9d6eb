"""From APP to its agents."""

import importlib
import importlib.util
import sys
import traceback
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from stepwell.api.agent import AgentSpec
from stepwell.api.team import roster
from stepwell.cli import agent_file
from stepwell.cli.display.terminal import escape_logs
from stepwell.cli.invocation import Invocation
from stepwell.credentials import hide
from stepwell.errors import UsageError

_FORMS = "APP is file.py, file.py:name, module, module:name, agent.toml or an mcpServers .json file."
_OUR_FRAMES = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<frozen importlib")


@dataclass
class App:
    spec: str
    agents: list[AgentSpec]
    """Those that were named, else those at the top of a team. A runtime finds the rest from them."""
    is_ordered: bool
    """APP named a list, so its first agent is the default, as in `Runtime`."""

    def choose(self, wanted: str | None, current: str | None) -> AgentSpec:
        """The agent that was asked for, else the thread's own, else the default."""
        names = roster(self.agents)
        listed = ", ".join(repr(name) if name else "one with no name" for name in names)
        if wanted is not None and wanted not in names:
            raise UsageError(f"{self.spec} has no agent named {wanted!r}. It has: {listed}.")
        if wanted is not None:
            return names[wanted]
        if current is not None and current not in names:
            needed = f"the agent {current!r}" if current else "an agent with no name"
            raise UsageError(
                f"The thread needs {needed}, and {self.spec} has: {listed}. Give the app that has it."
            )
        if current is None and len(self.agents) > 1 and not self.is_ordered:
            listed = ", ".join(repr(agent.name) for agent in self.agents)
            raise UsageError(f"{self.spec} has several agents: {listed}. Choose one with --agent.")
        return self.agents[0] if current is None else names[current]


def load(cli: Invocation, spec: str, *, log_times: bool = False) -> App:
    source, colon, name = spec.rpartition(":")
    if not colon or not name.isidentifier():  # The colon of a Windows drive is part of the path.
        source, name = spec, ""
    cli.terminal.reserve_stdout()
    if source.lower().endswith(agent_file.SUFFIXES):
        if name:
            raise UsageError(f"{source} declares one agent. Leave out :{name}.")
        escape_logs(with_times=log_times)
        cli.hints.app = spec
        return App(spec, [agent_file.load(Path(source).expanduser(), source)], is_ordered=True)
    module = _import(source)
    escape_logs(with_times=log_times)
    cli.hints.app = spec
    agents = _named(module, source, name) if name else _all_of(module, source)
    return App(spec, agents, is_ordered=bool(name))


def _import(source: str) -> ModuleType:
    is_module = all(part.isidentifier() for part in source.split(".")) and not source.lower().endswith(".py")
    path = Path(source).expanduser()
    if source.lower().endswith(".toml.txt"):
        raise UsageError(f"An editor saved {source} with .txt at the end of its name. Rename it.")
    if not is_module and not path.is_file():
        raise UsageError(
            f"{source!r} is {'a folder' if source and path.is_dir() else 'not a file'}. {_FORMS}"
        )
    if not is_module and path.suffix.lower() != ".py":
        raise UsageError(f"{source!r} is not a Python file. {_FORMS}")
    # `python file.py` and `python -m module` do the same, so that the app can import its siblings.
    sys.path.insert(0, str(Path.cwd() if is_module else path.resolve().parent))
    try:
        return importlib.import_module(source) if is_module else _import_file(path.resolve())
    except (Exception, SystemExit) as error:
        if is_module and isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise UsageError(f"There is no module {source!r} here or installed. {_FORMS}") from None
        raise UsageError(f"{source} could not be imported. {hide(_explain(error))}") from None


def _import_file(path: Path) -> ModuleType:
    # It gets its own name if that is free, so that a sibling which imports it gets this copy.
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "_stepwell_app"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None  # It is None only without a loader.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _explain(error: BaseException) -> str:
    """The error with the frames of the user's code, and none of ours."""
    if isinstance(error, SystemExit):
        return 'It exits when it is imported. Put that code under `if __name__ == "__main__":`.'
    if isinstance(error, SyntaxError | ValueError) and any(
        sign in str(error) for sign in ("null bytes", "'utf-8' codec", "Non-UTF-8")
    ):
        return f"Python cannot read it ({error}). Save it as UTF-8."
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_OUR_FRAMES)
    ]
    return "".join(
        ["Fix this:\n", *traceback.format_list(frames), *traceback.format_exception_only(error)]
    ).rstrip()


def _as_agents(value: object) -> list[AgentSpec]:
    items = value if isinstance(value, list | tuple) else [value]
    agents = [item for item in items if isinstance(item, AgentSpec)]
    return agents if len(agents) == len(items) else []


def _named(module: ModuleType, source: str, name: str) -> list[AgentSpec]:
    if not hasattr(module, name):
        others = ", ".join(key for key, value in vars(module).items() if _as_agents(value))
        remedy = f"These hold agents: {others}." if others else "It has no agent either. Add one."
        raise UsageError(f"{source} has no variable {name!r}. {remedy}")
    if not (agents := _as_agents(value := getattr(module, name))):
        raise UsageError(
            f"{source}:{name} is of type {type(value).__name__}. Name an Agent, or a list of one or more."
        )
    return agents


def _all_of(module: ModuleType, source: str) -> list[AgentSpec]:
    held = {key: agents for key, value in vars(module).items() if (agents := _as_agents(value))}
    agents = list(dict.fromkeys(agent for agents in held.values() for agent in agents))
    if not agents:
        raise UsageError(f"{source} has no agent. Add `agent = Agent(...)` at its top level.")
    if len({agent.name for agent in agents}) < len(agents):
        choices = ", ".join(f"{source}:{key}" for key in held)
        raise UsageError(
            f"{source} has several agents with the same name, or none. "
            f"Give each a `name`, or choose one of: {choices}."
        )
    teams = {agent.name: roster([agent]) for agent in agents}
    # Keep those that no other agent leads. Two that can reach each other are equals.
    return [a for a in agents if not any(a.name in teams[b] and b not in teams[a.name] for b in teams)]
