"""What every store must do with chunks, pages, memories and their vectors."""

import pytest
from msgspec.structs import replace

from stepwell.kernel.format.memory import DEMOTED, Memory, Page
from stepwell.runtime.maintenance.export_format import Writer, from_lines
from stepwell.stores.protocol import (
    LOOSE_CHUNK_SECONDS,
    Append,
    Batch,
    Chunk,
    Conflict,
    Fenced,
    NewThread,
    Space,
    Vector,
)

ODD = "x'\" nul \0, line \u2028, 界😀"
THREAD, SCOPE = Space("thread", "t"), Space("scope", "s")


@pytest.fixture
async def write(store):
    async def write(**fields):
        await store.commit(Batch(**fields))

    await write(new_threads=[NewThread(name, f"nonce-{name}") for name in "tu"])
    return write


async def claim(store, thread):
    holder = await store.join()
    await store.claim(thread, holder)
    await store.leave(holder)


def page(turn, text="apple", part=0, piece=0):
    return Page(turn, part, piece, "user", text)


def copy(name, thread):
    return Memory("s", name, "apple", DEMOTED, at=1.0, thread=thread)


def names(memories):
    return [memory.name for memory in memories]


async def test_a_chunk_comes_back_whole_to_its_own_thread_only(store, write):
    text = ODD * 12_000
    await write(chunks=[Chunk("t", "r", 0, "first try"), Chunk("t", "r", 1, "")])
    await write(chunks=[Chunk("t", "r", 0, text)])
    assert [await store.chunk("t", "r", number) for number in range(3)] == [text, "", None]
    assert await store.chunk("u", "r", 0) is await store.chunk("gone", "r", 0) is None


async def test_a_chunk_that_ends_a_text_drops_the_later_ones_of_its_ref_only(store, write):
    places = [("t", "r"), ("t", "other"), ("u", "r")]
    await write(chunks=[Chunk(*place, number, "old") for place in places for number in range(4)])
    await write(chunks=[Chunk("t", "r", 1, "new", ends_text=True)])
    assert [[await store.chunk(*place, number) for number in range(4)] for place in places] == [
        ["old", "new", None, None],
        ["old"] * 4,
        ["old"] * 4,
    ]


async def test_pages_that_were_written_together_outlive_the_later_ones_that_are_dropped(store, write):
    # They are out of order, and too many for one block.
    pages = [page(turn, f"word{turn} {ODD * 9}") for turn in (*range(100, 200), *range(100))]
    await write(pages=[("t", each) for each in pages])
    await write(dropped_pages=[("t", 70, 0)])
    await write(pages=[("t", page(turn, "again")) for turn in (69, 70, 71)])
    assert await store.pages("t", 0, 0, 999) == [*pages[100:170], page(70, "again"), page(71, "again")]
    assert await store.search_pages("t", "word69", 1) == [pages[169]]


async def test_a_lone_surrogate_is_stored_spelled_out(store, write):
    await write(
        chunks=[Chunk("t", "r", 0, "\ud83d")],
        pages=[("t", page(1, "\ud83d"))],
        remembered=[Memory("s", "n", "\ud83d")],
    )
    (found,), memory = await store.pages("t", 0, 0, 9), await store.memory("s", "n")
    assert await store.chunk("t", "r", 0) == found.text == memory.content == "\\ud83d"


@pytest.mark.parametrize("occasion", ["claim", "delete"])
async def test_chunks_that_nothing_refers_to_are_swept_a_day_after_the_last(store, write, occasion):
    refs = ("loose", "kept", "growing")
    await write(chunks=[Chunk("t", ref, 0, ref) for ref in refs], kept=[("t", "kept"), ("u", "loose")])
    store.clock.time += LOOSE_CHUNK_SECONDS - 1
    await write(chunks=[Chunk("t", "growing", 1, "more")])
    await claim(store, "t")
    assert await store.chunk("t", "loose", 0) == "loose"
    store.clock.time += 1
    await (claim(store, "t") if occasion == "claim" else store.delete("u"))
    assert [await store.chunk("t", ref, 0) for ref in refs] == [None, "kept", "growing"]


async def test_a_kept_chunk_stays_kept_when_it_is_written_again(store, write):
    await write(chunks=[Chunk("t", "r", 0, "text")], kept=[("t", "r")])
    await write(chunks=[Chunk("t", "r", 0, "text")])
    store.clock.time += 2 * LOOSE_CHUNK_SECONDS
    await claim(store, "t")
    assert await store.chunk("t", "r", 0) == "text"


async def test_a_batch_that_fails_leaves_nothing_to_find(store, write):
    good = {"pages": [("t", page(1))], "remembered": [Memory("s", "n", "apple")]}
    for bad in (
        {"chunks": [Chunk("gone", "r", 0, "text")]},
        {"pages": [*good["pages"], ("gone", page(1))]},
        {"remembered": [*good["remembered"], copy("c", "gone")]},
        {"append": Append("t", "nobody", 7)},
    ):
        with pytest.raises((Conflict, Fenced)):
            await write(**good | bad)
    await write(pages=[("t", page(2, "pear"))], remembered=[Memory("s", "m", "pear")])
    assert await store.search_pages("t", "apple", 9) == await store.search_memories("s", "apple", 9) == []


async def test_pages_are_read_in_key_order_and_the_first_copy_stays(store, write):
    ordered = [
        Page(1, 0, 0, "call pay", ODD, "drop", "scope", ODD),
        page(2),
        page(2, piece=1),
        page(2, part=1),
    ]
    await write(pages=[*(("t", each) for each in reversed(ordered)), ("u", page(3))])
    await write(pages=[("t", page(2, "trimmed"))])
    assert await store.pages("t", 0, 0, 9) == ordered
    assert await store.pages("t", 2, 1, 1) == [ordered[2]]
    assert await store.pages("t", 3, 0, 9) == await store.search_pages("t", "trimmed", 9) == []
    assert await store.search_pages("t", "pay", 9) == ordered[:1]


async def test_a_memory_is_replaced_by_its_scope_and_name(store, write):
    new = Memory("s", "home_town", f"Bergen {ODD}", "fact", "user", 5.0, True, 2000.0, "t")
    await write(remembered=[Memory("s", "home_town", "Oslo"), Memory("z", "home_town", "Oslo")])
    await write(remembered=[new, new])
    assert await store.memory("s", "home_town") == new
    assert (
        await store.search_memories("s", "Bergen", 9) == await store.search_memories("s", "town", 9) == [new]
    )
    assert [len(await store.search_memories(scope, "Oslo", 9)) for scope in "sz"] == [0, 1]


async def test_memories_are_listed_by_name_in_pages(store, write):
    await write(remembered=[Memory("s", name, "text", pinned=name in "bd") for name in "dcba"])
    listings = [(None, None, 9), (None, "a", 2), (True, None, 9), (True, "b", 9), (False, None, 9)]
    found = ["".join(names(await store.memories("s", *listing))) for listing in listings]
    assert found == ["abcd", "bc", "bd", "d", "ac"]
    assert await store.memories("z", None, None, 9) == []


async def test_scopes_are_listed_while_they_have_memories(store, write):
    await write(remembered=[Memory(scope, "n", "text") for scope in "cBad"], pages=[("t", page(1))])
    await write(forgotten=[("d", "n")])
    assert (await store.scopes(None, 9), await store.scopes("B", 1)) == (["B", "a", "c"], ["a"])


async def test_an_expired_memory_is_never_given_takes_no_place_and_is_swept(store, write):
    brief = [Memory("s", f"n{n}", "apple", pinned=True, expires_at=1001.0) for n in range(300)]
    await write(remembered=[Memory("s", "lasting", "an apple that lasts"), *brief])
    keys = [key for key, _ in await store.unembedded(SCOPE, "m", 0, 999)]
    assert len(await store.search_memories("s", "apple", 9)) == 9
    store.clock.time = 1001
    assert await store.memory("s", "n0") is None
    assert await store.memories("s", True, None, 9) == []
    assert names(await store.search_memories("s", "apple", 9)) == ["lasting"]
    assert names((await store.memories_by_key("s", keys)).values()) == ["lasting"]
    assert len(await store.unembedded(SCOPE, "m", 0, 9)) == 1

    await claim(store, "u")
    store.clock.time = 1000
    assert names(await store.memories("s", None, None, 9)) == ["lasting"]


async def test_forgetting_takes_one_name_or_the_whole_scope(store, write):
    await write(
        remembered=[*(Memory(scope, name, "apple") for scope in "sz" for name in "ab"), copy("c", "t")]
    )
    await write(forgotten=[("s", "a"), ("s", "unknown"), ("unknown", None)])
    assert sorted(names(await store.search_memories("s", "apple", 9))) == ["b", "c"]
    await write(forgotten=[("s", None)])
    assert await store.search_memories("s", "apple", 9) == await store.memories("s", None, None, 9) == []
    assert len(await store.search_memories("z", "apple", 9)) == 2


async def fill(write):
    await write(
        chunks=[Chunk("t", "r", 0, ODD), Chunk("t", "loose", 0, "text"), Chunk("u", "r", 0, "theirs")],
        kept=[("t", "r")],
        pages=[("t", page(1, f"apple {ODD}")), ("u", page(1))],
        remembered=[copy("ours", "t"), copy("theirs", "u"), Memory("s", "note", "apple", thread="t")],
    )


async def test_deleting_a_thread_takes_its_texts_and_copies_but_no_other_memory(store, write):
    await fill(write)
    await store.delete("t")
    await write(new_threads=[NewThread("t", "another nonce")])
    assert await store.chunk("t", "r", 0) is None
    assert await store.pages("t", 0, 0, 9) == await store.search_pages("t", "apple", 9) == []
    assert sorted(names(await store.search_memories("s", "apple", 9))) == ["note", "theirs"]
    assert (await store.chunk("u", "r", 0), await store.search_pages("u", "apple", 9)) == (
        "theirs",
        [page(1)],
    )


async def test_an_export_carries_kept_chunks_pages_and_copies_but_no_vectors(store, write):
    await fill(write)
    await embed(store, THREAD)
    dump = await store.dump("t")
    assert (dump.chunks, dump.demoted) == ([Chunk("t", "r", 0, ODD)], [copy("ours", "t")])
    await store.delete("t")
    (read_back,) = from_lines("".join(Writer().tree([dump])).splitlines())
    await store.load(read_back)
    store.clock.time += LOOSE_CHUNK_SECONDS
    await store.delete("u")
    assert await store.dump("t") == dump
    assert await store.search_pages("t", "apple", 9) == [page(1, f"apple {ODD}")]
    assert "ours" in names(await store.search_memories("s", "apple", 9))
    assert (await store.vectors(THREAD, "m", 0, 9)).rows == []


async def test_a_dump_loaded_under_another_id_has_texts_of_its_own(store, write):
    await fill(write)
    dump = await store.dump("t")
    await store.load(replace(dump, info=replace(dump.info, id="fork"), nonce="new", demoted=[]))
    await store.delete("t")
    assert (await store.chunk("fork", "r", 0), await store.pages("fork", 0, 0, 9)) == (ODD, dump.pages)


async def embed(store, space):
    """Gives each row its own text as its vector, and returns the keys."""
    rows = await store.unembedded(space, "m", 0, 99)
    await store.commit(Batch(vectors=[Vector(key, "m", text.encode()) for key, text in rows]))
    return [key for key, _ in rows]


@pytest.mark.parametrize("space", [THREAD, SCOPE])
async def test_vectors_are_filled_in_for_each_model_and_read_on_from_a_cursor(store, write, space):
    await write(
        pages=[(thread, page(n, text)) for thread in "tu" for n, text in enumerate("abc")],
        remembered=[Memory(scope, text, text) for scope in "su" for text in "abc"],
    )
    await embed(store, space._replace(name="u"))
    (a, _), (b, _), (c, _) = rows = await store.unembedded(space, "m", 0, 9)
    assert await store.unembedded(space, "m", a, 1) == [(b, "b")]
    await write(vectors=[Vector(c, "m", b"\0c"), Vector(c, "m", b"again")])
    first = await store.vectors(space, "m", 0, 9)
    assert (first.rows, await embed(store, space)) == ([(c, b"\0c")], [a, b])
    second = await store.vectors(space, "m", first.cursor, 1)
    third = await store.vectors(space, "m", second.cursor, 9)
    assert (second.rows, third.rows) == ([(a, b"a")], [(b, b"b")])
    assert await store.vectors(space, "m", third.cursor, 9) == third._replace(rows=[])
    assert await store.unembedded(space, "another model", 0, 9) == rows

    fetch = store.pages_by_key if space is THREAD else store.memories_by_key
    assert list(await fetch(space.name, [c, 0, a])) == [c, a]
    assert await fetch("u", [a, b, c]) == {}


async def test_a_vector_goes_with_its_row_and_a_cache_can_tell(store, write):
    await write(remembered=[Memory("s", "a", "old"), Memory("s", "b", "stays")])
    old, stays = await embed(store, SCOPE)
    before = await store.vectors(SCOPE, "m", 0, 9)
    await write(remembered=[Memory("s", "a", "new")], vectors=[Vector(old, "m", b"late")])
    after = await store.vectors(SCOPE, "m", 0, 9)
    assert (after.incarnation, after.removed, after.rows) == (before.incarnation, 1, [(stays, b"stays")])
    assert list(await store.memories_by_key("s", [old, stays])) == [stays]
    (new,) = await embed(store, SCOPE)

    await write(forgotten=[("s", None)], vectors=[Vector(new, "m", b"late")])
    assert (await store.vectors(SCOPE, "m", 0, 9)).incarnation == 0
    await write(remembered=[Memory("s", "a", "reborn")])
    reborn = await store.vectors(SCOPE, "m", 0, 9)
    assert (reborn.rows, reborn.incarnation in (0, before.incarnation)) == ([], False)
    assert [text for _, text in await store.unembedded(SCOPE, "m", new, 9)] == ["reborn"]
