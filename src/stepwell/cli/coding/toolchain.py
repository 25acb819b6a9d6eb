"""Finds the project's own Python and Node, so that commands can run its tests.

The project may be a stranger's. So nothing in it is run here, and a place that it names is shown to commands
only if an installation of Python is there.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_SYSTEM = (Path("/"), Path("/usr"), Path("/usr/local"))
# The rest of an installation holds its settings, such as a pip.conf or an npmrc with a registry's password.
_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_SIGNS_OF_PYTHON = ("pyproject.toml", "setup.cfg", "requirements*.txt", "*.py")
_EXPORTED = re.compile(r"^\s*export\s+(\w+)", re.M)
_USUAL_EXPORTS = re.compile(r"\w*PATH|VIRTUAL_ENV\w*|PS1|PYTHONHOME|T(CL|K)_LIBRARY")
_MAX_PACKAGE_DEPTH = 2
_ASKING_SECONDS = 10


@dataclass
class Toolchain:
    mounts: list[Path] = field(default_factory=list)
    path: list[Path] = field(default_factory=list)
    """The folders that go ahead of the sandbox's own `PATH`."""
    steps: list[str] = field(default_factory=list)
    """Shell commands that finish the setup."""
    places: list[Path] = field(default_factory=list)
    """What a person is told of: the installations that `mounts` are parts of."""
    warnings: list[str] = field(default_factory=list)

    def add_installation(self, prefix: Path) -> None:
        """The home folder and `~/.local` are not installations, even if they hold one."""
        real, home = prefix.resolve(), Path.home().resolve()
        if real in _SYSTEM:
            return
        if home.is_relative_to(real) or real == home / ".local":
            self.warnings.append(f"Commands do not get {prefix}, which holds more than a toolchain.")
            return
        # A link may name the installation, as with uv's Pythons, and it is then needed under both names.
        for top in dict.fromkeys([prefix, real]):
            parts = [top / name for name in _PARTS]
            self.mounts += [x for x in parts if x.exists() and x.resolve().is_relative_to(real)]
        self.path.append(prefix / "bin")
        self.places.append(prefix)

    def setup(self) -> str:
        """What the shell does before each command."""
        folders = shlex.quote(":".join(map(str, self.path)))
        return "; ".join([*([f'export PATH={folders}:"$PATH"'] if self.path else []), *self.steps])


def find(folder: Path) -> Toolchain:
    found = Toolchain()
    _add_python(found, folder)
    _add_node(found, folder)
    return found


def _ask(folder: Path, program: str, *arguments: str) -> Path | None:
    """A version manager puts a shim on `PATH`, and only running that tells its target.

    It runs outside the folder, since a file such as `.tool-versions` can point a shim at the project's code.
    """
    if (path := shutil.which(program)) is None or Path(path).absolute().is_relative_to(folder):
        return None
    try:
        said = subprocess.check_output(
            [path, *arguments],
            cwd=folder.anchor,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_ASKING_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer if (answer := Path(os.fsdecode(said.strip()))).is_absolute() else None


def _text(file: Path) -> str:
    return file.read_text("utf-8", "surrogateescape") if file.is_file() else ""


def _add_python(found: Toolchain, folder: Path) -> None:
    prefix = next((x for name in (".venv", "venv") if ((x := folder / name) / "pyvenv.cfg").is_file()), None)
    if prefix is None and any(any(folder.glob(sign)) for sign in _SIGNS_OF_PYTHON):
        prefix = _ask(folder, "python3", "-I", "-c", "import sys; print(sys.prefix)")
    if prefix is None or prefix in _SYSTEM:
        return
    if not (settings := _text(prefix / "pyvenv.cfg")):
        found.add_installation(prefix)
    elif script := _script_with_variables(prefix):
        found.warnings.append(
            f"Commands do not get {prefix}, since {script.name} sets variables that may be secret. "
            "Move those out, or give it with --mount and --path."
        )
        return
    else:
        found.add_installation(prefix)
        for base in _bases(prefix, settings):
            found.add_installation(base)
    if sources := [f'"$PWD"/{shlex.quote(str(x))}' for x in _editable_sources(prefix, folder)]:
        found.steps.append(
            f'export PYTHONPATH={":".join(dict.fromkeys(sources))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        )
    if prefix == folder / ".venv":  # The project's own scripts and notes often say `.venv/bin/pytest`.
        found.steps.append(f"[ -e .venv ] || {{ mkdir .venv && ln -s {shlex.quote(str(prefix))}/* .venv; }}")


def _script_with_variables(venv: Path) -> Path | None:
    for script in (venv / "bin" / name for name in ("activate", "preactivate", "postactivate")):
        if not all(map(_USUAL_EXPORTS.fullmatch, _EXPORTED.findall(_text(script)))):
            return script
    return None


def _bases(venv: Path, settings: str) -> list[Path]:
    """The Python that a virtual environment was made from, by its recorded name and by its real one."""
    homes = [Path(x.strip()) for x in re.findall(r"^home\s*=(.*)", settings, re.M)]
    prefixes = [home.parent for home in (*homes, (venv / "bin" / "python").resolve().parent)]
    by_real = {
        x.resolve(): x for x in reversed(prefixes) if x.is_absolute() and any(x.glob("lib*/py*/os.py"))
    }
    return list(by_real.values())


def _editable_sources(prefix: Path, folder: Path) -> Iterator[Path]:
    """An editable install names the user's folder, but tests must import the copy that the agent changes."""
    named: list[Path] = []
    for file in sorted(prefix.glob("lib/python*/site-packages/*.pth")):
        named += map(Path, _text(file).splitlines())
    for file in sorted(prefix.glob("lib/python*/site-packages/__editable__*_finder.py")):
        mapping = "".join(re.findall(r"^MAPPING\b.*", _text(file), re.M))
        named += [Path(package).parent for package in re.findall(r": '([^']+)'", mapping)]
    for place in (Path(os.path.realpath(x)) for x in named if x.is_absolute()):
        if place.is_relative_to(folder) and not place.is_relative_to(prefix):
            yield place.relative_to(folder)


def _add_node(found: Toolchain, folder: Path) -> None:
    patterns = ("*/" * depth + "package.json" for depth in range(_MAX_PACKAGE_DEPTH + 1))
    places = (file.parent.relative_to(folder) for pattern in patterns for file in folder.glob(pattern))
    packages = sorted(place for place in places if "node_modules" not in place.parts)
    if (
        packages
        and (program := _ask(folder, "node", "-p", "process.execPath"))
        and program.parent.name == "bin"
    ):
        found.add_installation(program.parent.parent)
    for package in packages:
        modules = folder / package / "node_modules"
        if modules.is_dir() and modules.resolve() == modules:
            found.mounts.append(modules)
            found.places.append(modules)
            found.steps.append(_copy_once(modules, package))
    if (folder / "node_modules") in found.mounts:
        found.steps.append('export PATH="$PWD/node_modules/.bin:$PATH"')


def _copy_once(modules: Path, package: Path) -> str:
    """They are copied and not linked, since tools write among them and a monorepo's lead back to its code.

    A mark tells of a copy that was cut off.
    """
    source, above, target = (
        shlex.quote(x) for x in (f"{modules}/.", f"./{package}", f"./{package}/node_modules")
    )
    mark = f"{target}/.copying"
    return (
        f"if [ -d {above} ] && {{ [ ! -e {target} ] || [ -e {mark} ]; }}; "
        f"then mkdir -p {mark}; cp -a {source} {target}; rmdir {mark}; fi"
    )
