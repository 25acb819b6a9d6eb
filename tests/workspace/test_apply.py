"""`diff` and `apply`."""

import os
import shutil
import subprocess

import pytest

from stepwell import Runtime
from stepwell.errors import UsageError
from stepwell.workspace import ApplyConflict, applying
from stepwell.workspace.comparing import Comparison
from stepwell.workspace.transaction import Settings
from tests.support.workspaces import coder, do, fill, needs_bubblewrap, on_disk, sh, write

DELETE = ["delete_file", {"path": "src"}]


@pytest.fixture
async def runtime(source):
    async with Runtime(coder(source)) as runtime:
        yield runtime


async def apply(runtime, folder, thread="t"):
    return await (await runtime.files(thread)).apply(folder)


async def test_only_what_the_agent_changed_is_written(runtime, source):
    await do(runtime, write("a.txt", "two"), write("new/c", "3"), DELETE)
    fill(source, {"mine": "x", "src/mine": "y"})
    assert await apply(runtime, source) == ["a.txt", "new/c", "src/b.py"]
    assert on_disk(source) == {"a.txt": "two", "new/c": "3", "mine": "x", "src/mine": "y"}
    assert await apply(runtime, source) == []


async def test_newer_work_is_named_and_nothing_is_written(runtime, source):
    await do(runtime, write("a.txt", "two"), write("c", "3"), write("d/e", "4"), write("fine", "5"), DELETE)
    before = on_disk(fill(source, {"a.txt": "eno\n", "c": "mine", "d": "a file", "src/b.py": "edited"}))
    with pytest.raises(ApplyConflict, match=r"'a\.txt', 'c', 'd', 'src/b\.py'"):
        await apply(runtime, source)
    assert on_disk(source) == before


async def test_an_earlier_apply_is_not_taken_for_the_users_work(runtime, source):
    await do(runtime, write("a.txt", "two"))
    await runtime.fork("t", new_thread="rewound")
    await do(runtime, write("a.txt", "three"), write("c", "3"))
    await apply(runtime, source)
    await do(runtime, write("a.txt", "four"))
    assert await apply(runtime, source) == ["a.txt"]
    assert await apply(runtime, source, "rewound") == ["a.txt", "c"]
    assert on_disk(source) == {"a.txt": "two", "src/b.py": "print(2)\n"}
    (source / "a.txt").write_text("one\n")  # The user has taken that change back.
    assert await apply(runtime, source) == ["a.txt", "c"]


async def test_changes_that_the_user_reverted_are_applied_again(runtime, source):
    before, comparison = on_disk(source), Comparison(source, Settings(), None)
    await do(runtime, write("a.txt", "two"), write("new/c", "3"), DELETE)
    for more in ([], ["z"]):
        await apply(runtime, source)
        assert comparison.unapplied(await runtime.files("t")) == []
        shutil.rmtree(source)
        fill(source, before)
        await do(runtime, *(write(path, "4") for path in more or ["new/c"]))
        paths = ["a.txt", "new/c", "src/b.py", *more]
        assert comparison.unapplied(await runtime.files("t")) == await apply(runtime, source) == paths
    assert on_disk(source) == {"a.txt": "two", "new/c": "4", "z": "4"}


@pytest.mark.parametrize(
    ("edited", "has_it"),
    [("mine\ntwo\n", True), ("one\nmine\n", False), ("one\ntwo\n", False), ("mine", False), (None, False)],
)
async def test_a_file_edited_since_it_was_applied_must_still_have_the_change(runtime, source, edited, has_it):
    await do(runtime, write("a.txt", "two\n"))
    await apply(runtime, source)
    (source / "a.txt").write_text(edited) if edited else (source / "a.txt").unlink()
    await do(runtime, write("c", "3"))
    if has_it:
        assert await apply(runtime, source) == ["c"]
    else:
        with pytest.raises(ApplyConflict, match=r"'a\.txt'"):
            await apply(runtime, source)
    assert (on_disk(source).get("a.txt"), "c" in on_disk(source)) == (edited, has_it)


async def test_another_thread_does_not_overwrite_what_one_applied(runtime, source):
    await do(runtime, write("a.txt", "two"))
    await do(runtime, write("a.txt", "three"), thread="other")
    await apply(runtime, source)
    with pytest.raises(ApplyConflict):
        await apply(runtime, source, "other")


@pytest.mark.parametrize("writes", range(4))
async def test_it_can_be_run_again_after_it_was_cut_off(runtime, source, monkeypatch, writes):
    steps = (
        DELETE,
        write("src", "now a file"),
        ["delete_file", {"path": "a.txt"}],
        write("a.txt/b", "1"),
        write("z", "2"),
    )
    await do(runtime, *steps)
    real, left = applying._write, iter(range(writes))

    async def write_or_die(repository, entry, partial, place):
        if next(left, None) is None:
            partial.write_text("half")
            raise SystemError
        await real(repository, entry, partial, place)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(applying, "_write", write_or_die)
        await apply(runtime, source)
    await apply(runtime, source)
    assert on_disk(source) == {"src": "now a file", "a.txt/b": "1", "z": "2"}


async def test_nothing_is_written_through_a_link_or_into_git(runtime, source, tmp_path):
    await do(runtime, write(".git/hooks/pre-commit", "x"), write("x/.GIT./config", "x"), write("src/c", "3"))
    shutil.move(source / "src", tmp_path / "elsewhere")
    (source / "src").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ApplyConflict, match="'src'"):
        await apply(runtime, source)
    (source / "src").unlink()
    assert await apply(runtime, source) == ["src/c"]
    assert on_disk(tmp_path / "elsewhere") == {"b.py": "print(2)\n"}


@needs_bubblewrap
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_git_takes_the_diff_and_makes_the_same_files(runtime, source, tmp_path):
    fill(source, {"long": "".join(f"{n}\n" for n in range(100)), "crlf": "a\r\nb\r\n", "was a file": "x\n"})
    command = (
        "sed -i 's/^5$/five/; /^50$/d' long; printf 'a\\r\\nc' > crlf; chmod +x a.txt; rm src/b.py 'was "
        "a file'; "
        "ln -s a.txt 'was a file'; touch empty; echo é > $'odd \"\\tname'; echo 1 > 'a space'"
    )
    await do(runtime, sh(command))
    patched = shutil.copytree(source, tmp_path / "patched")
    diff = await (await runtime.files("t")).diff()
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=patched, check=True)
    await apply(runtime, source)
    assert on_disk(patched) == on_disk(source)
    assert {
        ((x / "a.txt").stat().st_mode & 0o100, (x / "was a file").is_symlink()) for x in (patched, source)
    } == {(64, 1)}
    assert "@@ -3,7 +3,7 @@\n 2\n 3\n 4\n-5\n+five\n" in diff


async def test_a_file_keeps_its_owner_and_the_permissions_that_the_user_gave_it(runtime, source):
    await do(runtime, write("a.txt", "two"))
    (source / "a.txt").chmod(0o600)
    os.chown(source / "a.txt", owner := os.getuid() or 1000, -1)
    assert await apply(runtime, source) == ["a.txt"]
    found = (source / "a.txt").stat()
    assert (found.st_mode & 0o777, found.st_uid) == (0o600, owner)


async def test_nothing_is_written_over_the_store(source):
    async with Runtime(coder(source), store=source / "ours.db") as runtime:
        await do(runtime, write("ours.db-journal", "x"), write("a.txt", "two"))
        with pytest.raises(UsageError, match="a file of the store"):
            await apply(runtime, source)
    assert (source / "a.txt").read_text() == "one\n"
