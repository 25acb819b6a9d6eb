"""Reads the source folder, without what git ignores, what holds secrets, and any store."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from stepwell.cache import cache_directory, state_directory
from stepwell.workspace.bounds import Bounds
from stepwell.workspace.folders import git_files, reading
from stepwell.workspace.folders.patterns import Patterns
from stepwell.workspace.versions import trees
from stepwell.workspace.versions.repository import Packer, Work
from stepwell.workspace.versions.trees import Changes, Entry

PRIVATE = """
.git .hg .svn .stepwell .env .env.* *.env .envrc .dev.vars !.env.example !.env.sample !.env.template
*.pem *.key *.p12 *.pfx *.p8 *.ppk *.jks *.keystore *.kdbx id_rsa id_dsa id_ecdsa id_ed25519
.ssh .aws .azure .gnupg .kube **/.docker/config.json .netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials
credentials.json service-account*.json client_secret*.json secrets.json secrets.toml secrets.yaml secrets.yml
*.tfstate *.tfstate.* *.tfvars
"""
"""Patterns, as in `.gitignore` and in any case of letters, that are left out unless `include` names them."""
STORE_SUFFIXES = ("", "-wal", "-shm", "-journal", "-holders")
Rules = tuple[tuple[str, Patterns], ...]
"""Each file of patterns that applies, outermost first, with the place of its folder."""


def places_of(store: Path | None) -> set[str]:
    """Our own store is never opened, since closing any descriptor of it would drop SQLite's locks."""
    return {f"{store}{suffix}" for suffix in STORE_SUFFIXES if store}


def _rules_in(folder: Path, name: str | Path = ".gitignore") -> Rules:
    if not (file := folder / name).is_file():
        return ()
    lines = file.read_bytes().decode("utf-8-sig", "surrogateescape").split("\n")
    return ((folder.as_posix().rstrip("/") + "/", Patterns(line.removesuffix("\r") for line in lines)),)


def _rules_above(source: Path) -> Rules:
    """The user's own rules, and those of the repository that the source is, or is a part of."""
    top = next((folder for folder in (source, *source.parents) if (folder / ".git").exists()), source)
    between = [folder for folder in reversed(source.parents) if folder.is_relative_to(top)]
    own = git_files.users_ignore_file(top)
    rules = (
        _rules_in(top, own) + _rules_in(top, git_files.exclude_file(top)) + sum(map(_rules_in, between), ())
    )
    is_hidden = any(_is_ignored(rules, f"{x.as_posix()}/") for x in (*between, source) if x != top)
    # The user has named this folder, so what hides it does not apply.
    return _rules_in(source, own) if is_hidden else rules


def _is_ignored(rules: Rules, place: str) -> bool:
    return _first(patterns.verdict(place[len(top) :]) for top, patterns in rules[::-1] if place > top)


def _first(verdicts: Iterable[bool | None]) -> bool:
    return next((verdict for verdict in verdicts if verdict is not None), False)


class _Terms(NamedTuple):
    """What holds for a path, and for all that is below it."""

    include: Patterns
    is_left_out: bool = False
    """It is copied only if `include` matches it."""
    is_private: bool = False

    def wants(self, path: str) -> bool:
        above = (f"{parent}/" for parent in trees.parents(path.removesuffix("/")))
        return not self.is_left_out or _first(map(self.include.verdict, (path, *above)))


class Source:
    def __init__(
        self,
        folder: Path,
        include: Sequence[str],
        rebuilt: Collection[str],
        bounds: Bounds,
        store: Path | None,
    ) -> None:
        self._top, self._rebuilt, self._bounds = folder.resolve(), rebuilt, bounds
        self._private, self._include = Patterns(PRIVATE.split()), Patterns(include)
        self._ours = {str(cache_directory().resolve()), str(state_directory().resolve()), *places_of(store)}

    def read(self, packer: Packer | None) -> Work[Changes]:
        entries: dict[str, Entry] = {}
        size, todo = 0, [("", _rules_above(self._top), _Terms(self._include))]
        while todo:
            folder, rules, outer = todo.pop()
            items = self._list(folder, outer)
            if folder and not outer.is_left_out and any(item.name == ".git" for item in items):
                rules += _rules_in(self._top / folder, git_files.exclude_file(self._top / folder))
            rules += () if outer.is_left_out else _rules_in(self._top / folder)
            stores = {place for item in items for place in places_of(_store_beside(item))}
            for item in items:
                path, is_folder = folder + item.name, item.is_dir(follow_symlinks=False)
                is_special = item.path in stores or (is_folder and item.name in self._rebuilt)
                terms = self._terms(outer, path + "/" * is_folder, rules, is_special)
                if is_folder and (terms.include or not terms.is_left_out):
                    todo.append((f"{path}/", rules, terms))
                if not terms.wants(path + "/" * is_folder):
                    continue
                reading.check_path(path)
                found = item.stat(follow_symlinks=False)
                self._bounds.check_file(path, found.st_size)
                self._bounds.check_tree(len(entries) + 1, size := size + found.st_size * (not is_folder))
                if entry := (yield from reading.entry_at(item.path, found, packer)):
                    above = trees.missing_parents(entries, path) if outer.is_left_out else None
                    trees.change(entries, (above or {}) | {path: entry})
        return dict(entries)

    def _list(self, folder: str, terms: _Terms) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._top / folder) as listing:
                return [item for item in listing if item.path not in self._ours]
        except PermissionError:
            if terms.wants(folder):
                raise
            return []  # It was only being searched for what `include` names.

    def _terms(self, outer: _Terms, path: str, rules: Rules, is_special: bool) -> _Terms:
        """Including `config` or `dist` must not bring `.aws/config`, `dist/.env` or `node_modules/x/dist`."""
        is_private = not outer.is_private and bool(self._private.verdict(path.lower()))
        if is_private or is_special:
            name = path.removesuffix("/").rpartition("/")[2]
            return _Terms(outer.include.naming(name), True, is_private or outer.is_private)
        place = f"{self._top.as_posix().rstrip('/')}/{path}"
        return outer._replace(is_left_out=True) if _is_ignored(rules, place) else outer


def _store_beside(item: os.DirEntry[str]) -> Path | None:
    """An SQLite store is known by its folder of holders."""
    if item.name.endswith("-holders") and item.is_dir():
        return store if (store := Path(item.path.removesuffix("-holders"))).is_file() else None
    return None
