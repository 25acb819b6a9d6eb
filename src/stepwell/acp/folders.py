"""The two folders of a session: the editor's, and the one that the agent's workspace was copied from.

Each request holds both in its metadata, since the agent may have another source after a restart.
"""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stepwell.api.agent import AgentSpec
from stepwell.api.team import heirs, roster
from stepwell.errors import UsageError
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import Json, clean

ADAPTER = "acp"


@dataclass(frozen=True)
class Folders:
    cwd: Path
    source: Path | None
    """None if the workspace began empty, if there is none, or if nobody recorded it."""

    @classmethod
    def recorded_in(cls, request: RunRequest | None) -> "Folders | None":
        metadata = request.metadata if request and request.adapter == ADAPTER else {}
        cwd, source = metadata.get("cwd"), metadata.get("workspace_source")
        if not isinstance(cwd, str):
            return None
        return cls(Path(cwd), Path(source) if isinstance(source, str) else None)

    @property
    def metadata(self) -> dict[str, Json]:
        return {"cwd": clean(str(self.cwd)), "workspace_source": self.source and clean(str(self.source))}

    @property
    def top(self) -> Path:
        """Where the editor is told that the workspace's files are, in its own spelling if it has one."""
        if self.source is None:
            return self.cwd
        inner = relative(self.source, self.cwd)
        return self.source if inner is None else self.cwd / inner

    def place(self, path: str) -> str | None:
        """The absolute path of a workspace's file. None if a model named one that leads outside."""
        inner = PurePosixPath(path.replace(os.sep, "/"))
        place = self.top / inner
        is_inside = not inner.is_absolute() and ".." not in inner.parts and place.is_relative_to(self.top)
        return clean(str(place)) if is_inside else None


def checked_cwd(given: str) -> Path:
    if "\0" in given or not Path(given).is_absolute():
        raise UsageError(f"A session's `cwd` must be an absolute path, not {given!r:.200}.")
    return Path(given)


def relative(path: Path, folder: Path) -> str | None:
    """The path inside the folder, which is "." for the folder itself, or None. No file is opened."""
    try:
        return Path(os.path.realpath(path)).relative_to(os.path.realpath(folder)).as_posix()
    except ValueError:
        return None


def is_same(a: Path, b: Path) -> bool:
    return relative(a, b) == "."


def workspace_sources(agent: AgentSpec, cwd: Path) -> set[Path | None]:
    """The source of the agent's workspace, or else those of the agents that it can hand the thread to."""
    team = roster([agent])
    owners = [agent] if agent.workspace else [team[name] for name in heirs([agent])]
    sources = [owner.workspace.source_in(cwd) for owner in owners if owner.workspace]
    return {source and Path(os.path.realpath(source)) for source in sources}


def declared_source(agent: AgentSpec, cwd: Path) -> Path | None:
    sources = workspace_sources(agent, cwd)
    return sources.pop() if len(sources) == 1 else None


def start_sources_from(cwd: Path, agent: AgentSpec, thread: str) -> None:
    """An editor may launch the command anywhere, so a relative source starts from the session's folder."""
    for settings in (each.workspace for each in roster([agent]).values()):
        if settings and settings.relative_source:
            if relative(Path(os.path.expanduser("~")), source := settings.source_in(cwd)):  # noqa: PTH111
                raise UsageError(f"{source} holds all of your home folder. Open the folder of one project.")
            settings.working_folders[thread] = cwd
