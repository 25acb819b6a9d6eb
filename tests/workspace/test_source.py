"""What is copied from the source folder, and what is left out."""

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
