"""Finds the skills that a folder holds now. This blocks, so call it off the event loop."""

import os
import threading
from collections import deque
from pathlib import Path
from typing import NamedTuple

from stepwell.errors import UsageError
from stepwell.toolsets import folders
from stepwell.toolsets.skills.skill_file import Skill, as_name, parse
from stepwell.toolsets.text import decode

SKILL_FILE = "SKILL.md"
MAX_SKILLS = 200
MAX_SKILL_BYTES = 250_000
MAX_LEVELS = 4
MAX_FOLDERS = 2000


class Installed(NamedTuple):
    skill: Skill
    roots: tuple[Path, ...]
    """The folders that hold its files.

    There are two if its `SKILL.md` links into another copy of its folder.
    """


class Catalog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._known: dict[Path, tuple[folders.Version, Skill | str]] = {}
        self._warnings = folders.Warnings()

    def scan(self) -> dict[str, Installed]:
        """Returns the usable skills, sorted by name, and logs a warning for each of the others."""
        problems: list[str] = []
        paths = _skill_files(folders.real_folder(self._folder, "skills"), problems)
        if len(paths) > MAX_SKILLS:
            raise UsageError(
                f"{self._folder} holds more than {MAX_SKILLS} skills, and each is listed in every request. "
                "Give a folder with only those that this agent needs."
            )
        if not paths and not problems:
            problems.append(f"{self._folder} holds no skills. Give each a folder with a {SKILL_FILE}.")
        read: dict[Path, Installed] = {}
        with self._lock:
            self._known = {path: known for path, known in self._known.items() if path in paths}
            for path in paths:
                try:
                    read[path] = self._read(path)
                except UsageError as error:
                    problems.append(f"A skill is set aside. {error}")
            found = _by_name(read, problems)
            self._warnings.report(problems)
        return dict(sorted(found.items()))

    def _read(self, path: Path) -> Installed:
        # Installers link either a skill's folder or only this file, so a link may lead anywhere. That leaks
        # nothing, because a file is shown only if it parses as a skill.
        root, real = Path(os.path.realpath(path.parent)), Path(os.path.realpath(path))
        known, skill = self._known.get(path, (None, ""))
        version, data = folders.read_if_changed(None, path, known, MAX_SKILL_BYTES)
        if data is not None:
            try:
                skill = parse(decode(data, str(path)), path)
            except UsageError as error:
                skill = str(error)
        self._known[path] = version, skill
        if isinstance(skill, str):
            raise UsageError(skill)
        # The files beside a linked SKILL.md are shown only if their folder is named after the skill.
        # Otherwise a link could open up any folder.
        is_own = is_skill_file(real.name) and as_name(real.parent.name) in (skill.name, as_name(root.name))
        return Installed(skill, (root, real.parent) if is_own and real.parent != root else (root,))


def is_skill_file(name: str) -> bool:
    return name.lower() == SKILL_FILE.lower()


def _skill_files(top: Path, problems: list[str]) -> list[Path]:
    """Finds each `SKILL.md`, the shallowest first.

    A collection may sort its skills into subfolders, but the search does not go inside a skill.
    """
    found: list[Path] = []
    waiting, seen = deque([top]), set[str]()
    remedy_by_folder: dict[Path, str] = {}
    while waiting:
        if (real := os.path.realpath(folder := waiting.popleft())) in seen:
            continue
        seen.add(real)
        if len(seen) > MAX_FOLDERS:
            problems.append(
                f"Only {MAX_FOLDERS:,} folders of {top} are searched for skills. Give a smaller one."
            )
            break
        try:
            names = sorted(path.name for path in folder.iterdir() if not folders.is_hidden(path.name))
        except OSError as error:
            problems.append(f"A skill is set aside. Cannot read {folder}: {error.strerror}. Check the path.")
            continue
        if name := next(filter(is_skill_file, names), None):
            found.append(folder / name)
            continue
        level = len(folder.relative_to(top).parts)
        if level < MAX_LEVELS:
            waiting += [folder / name for name in names if _may_be_a_folder(folder / name)]
        misnamed = [name for name in names if name.lower().startswith("skill.")]
        if level == 1 or (level and misnamed):
            remedy_by_folder[folder] = (
                f"Rename {misnamed[0]}." if misnamed else "Add one, or move the folder away."
            )
    folders_with_skills = {parent for path in found for parent in path.parents}
    for folder, remedy in remedy_by_folder.items():
        if folder not in folders_with_skills:
            problems.append(f"A skill is set aside. {folder} has no {SKILL_FILE}. {remedy}")
    return found


def _may_be_a_folder(path: Path) -> bool:
    """A broken link counts as a folder, so that the search tries it and reports it."""
    return os.path.isdir(path) or not os.path.exists(path)  # noqa: PTH110, PTH112 - These never raise.


def _by_name(read: dict[Path, Installed], problems: list[str]) -> dict[str, Installed]:
    """Gives each skill a name of its own.

    If two have the same name, the one in a folder of that name keeps it, and the other takes its folder's
    name.
    """
    found: dict[str, Installed] = {}
    for path in sorted(read, key=lambda path: read[path].skill.name != as_name(path.parent.name)):
        skill, roots = read[path]
        if (first := found.get(skill.name)) and first.skill == skill:
            continue  # It is installed twice.
        name = as_name(path.parent.name) if first else skill.name
        if name and name not in found:
            found[name] = Installed(skill._replace(name=name), roots)
        else:
            problems.append(f"A skill is set aside. {path.parent} has the name of another skill. Rename it.")
    return found
