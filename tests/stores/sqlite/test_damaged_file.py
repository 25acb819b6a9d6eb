"""`verify` passes no file that was damaged on the disk, and every other verb says what is wrong."""

import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from stepwell import Runtime, StepwellError
from stepwell.errors import StoreError
from tests.fixtures.make_store import STORE
from tests.support.runs import collect, sql

PAGE = 4096


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(STORE, tmp_path / "store.db"))


def overwrite(path, start, content):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(content)


async def problems(path):
    try:
        async with Runtime(store=path) as runtime:
            return await runtime.verify()
    except StoreError as error:
        return [str(error)]


async def test_any_page_in_use_that_is_zeroed_is_found(path):
    used, missed = sql(path, "SELECT pageno, name FROM dbstat"), []
    for number, name in used:
        shutil.copy(STORE, path)
        overwrite(path, (number - 1) * PAGE, bytes(PAGE))
        if "damaged" not in " ".join(await problems(path)):
            missed.append(name)
    assert (len(used) > 50, missed) == (True, [])


@pytest.mark.parametrize("lost", [1, PAGE, 20 * PAGE])
async def test_a_file_that_was_cut_short_is_found(path, lost):
    path.write_bytes(path.read_bytes()[:-lost])
    assert "damaged" in (await problems(path))[0]


async def test_a_broken_list_of_free_pages_is_found(path):
    async with Runtime(store=path) as runtime:
        await runtime.delete("long")
    assert await problems(path) == []
    first = int.from_bytes(path.read_bytes()[32:36])
    overwrite(path, (first - 1) * PAGE, bytes(PAGE))
    assert "fails its check" in (await problems(path))[0]


async def test_an_index_that_disagrees_with_its_table_is_found(path):
    ((root,),) = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'threads_by_status'")
    overwrite(path, path.read_bytes().index(b"waiting", (root - 1) * PAGE), b"wailing")
    assert "threads_by_status" in (await problems(path))[0]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE search_data SET block = zeroblob(length(block)) WHERE id > 10",
        "INSERT INTO search (search) VALUES ('delete-all')",
        "DELETE FROM memories",
        "DROP TABLE vectors",
        "DROP INDEX pending_open",
        "DELETE FROM meta",
    ],
)
async def test_damage_inside_sound_pages_is_found(path, damage):
    sql(path, damage)
    assert "damaged" in (await problems(path))[0]


async def test_a_text_that_really_ends_in_zeros_is_no_damage(path):
    sql(path, "UPDATE chunks SET body = ? WHERE number = 0", b"archive" + bytes(10_000))
    assert await problems(path) == []


async def test_a_damaged_file_gives_no_error_but_ours(path):
    dice, size, refusals = random.Random(1), path.stat().st_size, set()
    for _ in range(25):
        shutil.copy(STORE, path)
        for _ in range(3):
            overwrite(path, dice.randrange(PAGE, size, PAGE) + dice.choice([0, 8, 4000]), dice.randbytes(16))
        for verb in (
            lambda runtime: runtime.verify(),
            lambda runtime: runtime.pending(),
            lambda runtime: runtime.runs(),
            lambda runtime: collect(runtime.export()),
            lambda runtime: runtime.memory("ann").recall("tea"),
            lambda runtime: runtime.submit("Hello.", agent="shop", owner="bob"),
            lambda runtime: runtime.delete("long"),
        ):
            with suppress(StepwellError):
                try:
                    async with Runtime(store=path) as runtime:
                        await verb(runtime)
                except StoreError as error:
                    refusals.add(str(error))
    assert refusals and all("damaged" in refusal for refusal in refusals)
