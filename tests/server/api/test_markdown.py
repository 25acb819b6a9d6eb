"""Markdown as trees of nodes."""


async def parse(client, *texts):
    return (await client.post("/v1/markdown", json={"texts": texts})).json()["trees"]


async def test_markup_stays_text_and_a_text_that_would_grow_or_lose_words_is_not_parsed(client):
    for text in ("<b onclick=x>a</b>", "<!-- unseen -->", "[a](javascript:void(0))", "[unseen]: /words"):
        assert await parse(client, text) == [[{"tag": "p", "children": [text]}]]
    sparse = "|a" * 150 + "\n" + "|-" * 150 + "\n" + "b\n" * 150
    deep = ["> " * 200 + "a", "*" * 200 + "a" + "*" * 200]
    assert await parse(client, *deep, "", sparse, "a") == [None, None, [], None, None]
    assert (await client.post("/v1/markdown", json={"texts": ["a" * 60_000] * 2})).status_code == 413
