"""What is copied from the source folder, and what is left out."""

import os
import shutil

import pytest

from stepwell import Agent, Runtime
from stepwell.errors import UsageError
from stepwell.workspace import Bounds, Workspace
from tests.support.workspaces import coder, fill


async def paths_of(source, store=None, **options):
    async with Runtime(coder(source, **options), store=store) as runtime:
        result = await runtime.run("Hello.")
        assert result.status == "completed", result
        return (await runtime.files(result.thread)).paths


async def test_gitignore_is_honoured_at_every_level(tmp_path):
    files = dict.fromkeys(
        ["a.log", "keep.log", "build/x", "sub/b.log", "sub/c.tmp", "sub/top", "d.tmp", "top"], ""
    )
    files |= {".gitignore": b"\xef\xbb\xbf*.log\r\n!keep.log\r\nbuild/\r\n/top\r\nbad\\\r\n", "mine": ""}
    files |= {"sub/.gitignore": "*.tmp\n!b.log\n", ".git/info/exclude": "mine\n", ".git/config": ""}
    source = fill(tmp_path / "source", files)
    assert await paths_of(source) == [
        ".gitignore",
        "d.tmp",
        "keep.log",
        "sub/.gitignore",
        "sub/b.log",
        "sub/top",
    ]
    fill(source, {"sub/e.log": "", "build/y.log": ""})
    assert await paths_of(source / "sub") == [".gitignore", "b.log", "top"]
    assert await paths_of(source / "build") == ["x", "y.log"]


@pytest.mark.parametrize("is_configured", [False, True])
async def test_the_users_own_ignore_file_is_honoured_below_the_projects(tmp_path, is_configured):
    if is_configured and not shutil.which("git"):
        pytest.skip("It needs git.")
    own = {"git/ignore": "*.private\n"}
    if is_configured:
        own = {
            "mine": "*.private\n",
            "git/config": f"[core]\nexcludesFile = {tmp_path.as_posix()}/config/mine\n",
        }
    fill(tmp_path / "config", own)
    files = dict.fromkeys(["a.private", "kept.private", "build/b.private", "build/c"], "")
    source = fill(tmp_path / "source", files | {".gitignore": "!kept.private\nbuild\n", ".git/config": ""})
    assert await paths_of(source) == [".gitignore", "kept.private"]
    assert await paths_of(source / "build") == ["c"]


async def test_the_excludes_of_a_linked_work_tree_and_of_an_inner_repository_are_honoured(tmp_path):
    fill(tmp_path / "main/.git", {"info/exclude": "mine\n", "worktrees/w/commondir": "../..\n"})
    files = {".git": "gitdir: ../main/.git/worktrees/w\n", "inner/.git/info/exclude": "/theirs\n"}
    source = fill(tmp_path / "source", files | dict.fromkeys(["mine", "theirs", "inner/theirs"], ""))
    assert await paths_of(source) == ["theirs"]


async def test_secrets_and_stores_are_left_out_unless_named(tmp_path):
    names = [
        ".env",
        "app/.env.local",
        "TLS.PEM",
        ".ssh/config",
        "other.db",
        "other.db-holders/1",
        "node_modules/x",
    ]
    source = fill(tmp_path / "source", dict.fromkeys([*names, ".env.example", "dist/app.js", "dist/map"], ""))
    fill(source, {".gitignore": "dist\n"})
    assert await paths_of(source, source / "ours.db") == [".env.example", ".gitignore"]
    named = await paths_of(source, source / "ours.db", include=["/.env", "dist/app.js", "ours.db"])
    assert named == [".env", ".env.example", ".gitignore", "dist/app.js"]
    (source / "other.db").unlink()


@pytest.mark.parametrize(
    ("folder", "bounds", "words"),
    [("nowhere", None, "cannot be read"), ("source", Bounds(paths=2), "too large")],
)
async def test_a_source_that_cannot_be_copied_fails_the_run_with_its_cause(source, folder, bounds, words):
    result = await coder(source.parent / folder, bounds=bounds).run("Hello.")
    assert (result.reason, words in result.error) == ("agent_error", True)


@pytest.mark.parametrize(
    "options",
    [{"source": 3}, {"include": ".env"}, {"network": "no"}, {"env": {"A B": ""}}, {"mounts": ["/no"]}],
)
def test_a_mistaken_option_is_refused_at_once(options):
    with pytest.raises(UsageError):
        Workspace(**options)


def test_an_agent_has_one_workspace():
    with pytest.raises(UsageError, match="only one"):
        Agent(capabilities=[Workspace(), Workspace()])


@pytest.mark.parametrize(
    ("rules", "kept", "ignored"),
    [
        ({"": "*\n!*/\n!*.py"}, ["a.py", "d/b.py"], ["a.txt", "d/b.txt"]),
        ({"": "d/**\n!d/keep"}, ["d/keep"], ["d/x"]),
        ({"": "d/**\n!d/**/\n!*.md"}, ["d/e/a.md"], ["d/e/x", "d/y"]),
        ({"": "*.log", "s/": "!logs/"}, ["s/logs/b"], ["s/logs/a.log"]),
        ({"": "d/**/\n[[:digit:]]q\n[!x-z]r\n[bad"}, ["d/f", "aq", "yr", "[bad"], ["d/e/f", "1q", "ar"]),
        ({"": "Icon\r\r\na \nb\\ \n\\#c\n#d"}, ["Icon", "b", "#d"], ["Icon\r", "a", "b ", "#c"]),
    ],
)
async def test_a_pattern_means_what_it_does_to_git(tmp_path, rules, kept, ignored):
    files = dict.fromkeys([*kept, *ignored], "") | {f"{x}.gitignore": text for x, text in rules.items()}
    paths = await paths_of(fill(tmp_path / "source", files))
    assert [path for path in paths if not path.endswith(".gitignore")] == sorted(kept)


async def test_include_brings_a_secret_or_a_rebuilt_folder_only_if_it_names_that(tmp_path):
    names = [".aws/config", ".git/config", ".ssh/id_rsa", "dist/.env", "dist/a", "node_modules/p/dist/b"]
    source = fill(tmp_path / "source", dict.fromkeys(names, ""))
    fill(source, {".git/info/exclude": "dist"})
    assert await paths_of(source, include=["dist", "config"]) == ["dist/a"]
    assert await paths_of(source, include=["*"]) == ["dist/a"]
    named = await paths_of(source, include=[".aws/config", ".ssh", ".env*", "node_modules/p"])
    assert named == [".aws/config", ".ssh/id_rsa", "dist/.env", "node_modules/p/dist/b"]


async def test_include_passes_over_an_ignored_folder_that_cannot_be_read(source, monkeypatch):
    fill(source, {".gitignore": "database", "database/x": "", ".env": ""})
    real = os.scandir

    def scandir(place):
        if place == source / "database":
            raise PermissionError(13, "Permission denied", place)
        return real(place)

    monkeypatch.setattr(os, "scandir", scandir)
    assert ".env" in await paths_of(source, include=["/.env"])


async def test_the_folder_of_logins_is_not_copied(source, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(fill(source / "state", {"stepwell/logins/x/token": ""})))
    assert await paths_of(source) == ["a.txt", "src/b.py"]
