"""How every store must search a thread's pages and a scope's memories."""

import pytest

from stepwell.kernel.format.memory import Memory, Page
from stepwell.stores import ranking
from stepwell.stores.protocol import Batch, NewThread


class StoredTexts:
    """Numbered texts in one thread or scope."""

    def __init__(self, store, kind, name):
        self.store, self.kind, self.name, self.texts = store, kind, name, []

    def beside(self, name):
        return StoredTexts(self.store, self.kind, name)

    async def add(self, *texts):
        batch = Batch(sync=False, new_threads=[NewThread(self.name, f"nonce-{self.name}")])
        for number, text in enumerate(texts, len(self.texts)):
            if self.kind == "thread":
                batch.pages.append((self.name, Page(number, 0, 0, "user", text)))
            else:
                batch.remembered.append(Memory(self.name, f"memo{number}x", text))
        self.texts += texts
        await self.store.commit(batch)

    async def search(self, query, limit=10):
        if self.kind == "thread":
            return [page.text for page in await self.store.search_pages(self.name, query, limit)]
        return [memory.content for memory in await self.store.search_memories(self.name, query, limit)]


@pytest.fixture(params=["thread", "scope"])
def shelf(store, request):
    return StoredTexts(store, request.param, "ann")


FOUND_BY = {
    "Order A-77 was refunded.": ["A-77", "a77", "A 77", "refunds", '"order a-77', "(A-77)*"],
    "Order A-78 was sent with B-77.": ["A-78", "b77"],
    "Zoë opened a CAFÉ": ["zoe", "cafe", "Cafe\u0301", "ZOË's", "-cafe", "text:cafe", "^cafe", "cafe\ud83d"],
    "Live NEAR water, NOT hills": ["NEAR", "NOT", "NEAR(water hills, 2)", "water AND", "OR hills"],
    "before\0after": ["before", "after", "\0after\0"],
    "我明天去東京看猫": ["東京", "猫", "東京に行きますか"],
    "京都の東にある": ["京都"],
    "서울에서 만나요": ["서울"],
    "ฉันชอบกินข้าวผัด": ["ข้าว"],
    "Привет из Москвы": ["МОСКВЫ"],
    "मुझे किताब चाहिए": ["किताब"],
    "launch🚀day": ["🚀", "launch"],
    "mail ann.lee@example.org on get_user_id": ["ann.lee@example.org", "example.org", "getUserId"],
    "z" * 3000: ["z" * 3000],
    "the giraffe": ["giraffe " + "padding " * 100_000, " ".join(map(str, range(100, 99_999))) + " giraffe"],
}


async def test_whatever_a_person_types_finds_its_record_first(shelf):
    await shelf.add(*FOUND_BY)
    for text, queries in FOUND_BY.items():
        for query in queries:
            assert await shelf.search(query, 1) == [text], ascii(query[:40])


async def test_a_query_with_no_known_word_finds_nothing(shelf):
    assert await shelf.search("anything") == []
    await shelf.add("apple", "", "?!")
    for query in ("", " ", "*", '"', "'", "\0", "\ud83d", "()", "%", "app*", "AND", "pear", "-" * 10**6):
        assert await shelf.search(query) == []


async def test_no_query_crosses_a_thread_or_a_scope(shelf):
    other = shelf.beside("ann ")
    twin = StoredTexts(shelf.store, "scope" if shelf.kind == "thread" else "thread", shelf.name)
    await shelf.add("my apple")
    await other.add("their apple", "their pear")
    await twin.add("twin apple")
    assert await shelf.search("apple pear their twin") == ["my apple"]
    assert await shelf.beside("%").search("apple") == []


async def test_the_record_with_all_the_rare_words_is_first_whatever_else_the_query_says(shelf):
    chatter = "please tell again every detail regarding yesterday meeting"
    wanted = "quokka zanzibar " + " ".join(f"w{n}" for n in range(100))
    await shelf.add(wanted, f"{chatter} quokka", f"{chatter} zanzibar", *[chatter] * 160, *["other"] * 600)
    assert await shelf.search(f"{chatter} quokka zanzibar", 1) == [wanted]


async def test_filler_words_count_for_little_even_where_they_are_rare(shelf):
    await shelf.add("What is it that you do?", "Locker code: 4411")
    assert await shelf.search("What is the code?", 1) == ["Locker code: 4411"]


async def test_of_equal_matches_the_shorter_and_then_the_newer_is_first(shelf):
    await shelf.add("apple one", "apple two", "apple in a much longer text")
    assert await shelf.search("apple") == ["apple two", "apple one", "apple in a much longer text"]
    assert await shelf.search("apple", 0) == []


async def test_an_old_record_is_found_by_words_that_are_each_too_common_to_read(shelf, monkeypatch):
    monkeypatch.setattr(ranking, "MAX_POSTINGS", 100)
    await shelf.add("red green blue", *["red green", "green blue", "blue red"] * 400)
    assert await shelf.search("blue green red", 1) == ["red green blue"]
    assert len(await shelf.search("red", 300)) == 300
