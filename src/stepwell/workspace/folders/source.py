"""Reads the source folder, without what git ignores, what holds secrets, and any store."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from stepwell.cache import cache_directory
from stepwell.workspace.bounds import Bounds
from stepwell.workspace.folders import reading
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
Rules = tuple[tuple[str, GitIgnoreSpec], ...]
"""Each file of patterns that applies, outermost first, with the place of its folder."""


def _rules_in(folder: Path, name: str = ".gitignore") -> Rules:
    if not (file := folder / name).is_file():
        return ()
    patterns: list[Any] = []
    for line in file.read_text("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError):  # Git passes over a pattern that is not valid.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return ((folder.as_posix().rstrip("/") + "/", GitIgnoreSpec(patterns)),)


def _rules_above(source: Path) -> Rules:
    """The rules of the repository that the source is, or is a part of."""
    top = next((folder for folder in (source, *source.parents) if (folder / ".git").exists()), source)
    between = [folder for folder in reversed(source.parents) if folder.is_relative_to(top)]
    rules = _rules_in(top, ".git/info/exclude") + sum(map(_rules_in, between), ())
    is_hidden = any(_is_ignored(rules, f"{x.as_posix()}/") for x in (*between, source) if x != top)
    return () if is_hidden else rules  # The user has named this folder, so what hides it does not apply.


def _is_ignored(rules: Rules, place: str) -> bool:
    found = (spec.check_file(place[len(folder) :]).include for folder, spec in rules[::-1] if place > folder)
    return bool(next((verdict for verdict in found if verdict is not None), False))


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
        self._private = GitIgnoreSpec.from_lines(PRIVATE.split())
        self._included = GitIgnoreSpec.from_lines(include) if include else None
        # Our own store is never opened, since closing any descriptor of it would drop SQLite's locks.
        self._ours = {str(cache_directory().resolve()), *(f"{store}{x}" for x in STORE_SUFFIXES if store)}

    def read(self, packer: Packer) -> Work[Changes]:
        entries: dict[str, Entry] = {}
        size, todo = 0, [("", _rules_above(self._top), False)]
        while todo:
            folder, rules, is_left_out = todo.pop()
            rules += _rules_in(self._top / folder)
            with os.scandir(self._top / folder) as listing:
                items = list(listing)
            stores = [x.path.removesuffix("-holders") for x in items if _is_beside_a_store(x)]
            for item in items:
                path, is_folder = folder + item.name, item.is_dir(follow_symlinks=False)
                if item.path in self._ours:
                    continue
                is_out = is_left_out or (is_folder and item.name in self._rebuilt)
                is_out |= any(item.path == store + suffix for store in stores for suffix in STORE_SUFFIXES)
                is_wanted = self._is_wanted(path + "/" * is_folder, rules, is_out)
                if is_folder and (is_wanted or self._included):
                    todo.append((f"{path}/", rules, not is_wanted))
                if not is_wanted:
                    continue
                reading.check_path(path)
                found = item.stat(follow_symlinks=False)
                self._bounds.check_file(path, found.st_size)
                self._bounds.check_tree(len(entries) + 1, size := size + found.st_size * (not is_folder))
                if entry := (yield from reading.entry_at(item.path, found, packer)):
                    above = trees.missing_parents(entries, path) if is_left_out else None
                    trees.change(entries, (above or {}) | {path: entry})
        return dict(entries)

    def _is_wanted(self, path: str, rules: Rules, is_left_out: bool) -> bool:
        if self._included and self._included.match_file(path):
            return True
        place = f"{self._top.as_posix().rstrip('/')}/{path}"
        return not (is_left_out or self._private.match_file(path.lower()) or _is_ignored(rules, place))


def _is_beside_a_store(item: os.DirEntry[str]) -> bool:
    return (
        item.name.endswith("-holders")
        and item.is_dir()
        and Path(item.path.removesuffix("-holders")).is_file()
    )
