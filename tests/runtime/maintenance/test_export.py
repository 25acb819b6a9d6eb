"""Threads move between stores as JSON Lines, whole or not at all."""

import json

import pytest

from stepwell import Runtime
from stepwell.errors import NotFound, UnreadableRecord, UsageError
from stepwell.stores.protocol import Batch, Chunk
from tests.support.postgres import sql as postgres_sql
from tests.support.runs import Shop, approve, collect, records, sql, texts

ODD = 'nul\0 lines\n\r\x0b\x1c\x85\u2028\u2029 bom\ufeff rtl\u202e e\u0301 é 👩‍👩‍👧 \\u2028 "quoted"'


@pytest.fixture
async def source(path):
    async with Runtime(Shop().agent, store=path) as runtime:
        yield runtime


@pytest.fixture
async def target(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        yield runtime
        assert await runtime.verify() == []


@pytest.fixture
async def lines(source):
    """A waiting thread with a finished run before it and an unread request behind it."""
    await source.run("pay", thread="t", owner="ann", run_id_hint="first", session_id="s")
    await source.run("refund", thread="t")
    await source.submit("unread", thread="t")
    return await collect(source.export("t"))


async def test_an_imported_thread_is_the_same_in_every_listing_and_exports_the_same(source, target, lines):
    assert await target.import_(lines, moved=True) == ["t"]
    for listing in ("threads", "runs", "pending"):
        assert await getattr(target, listing)() == await getattr(source, listing)()
    assert await records(target, "t") == await records(source, "t")
    assert await collect(target.export("t")) == lines
    kinds = [json.loads(line)["type"] for line in lines]
    assert list(dict.fromkeys(kinds)) == ["thread", "record", "mail", "run", "item", "end"]


async def test_a_waiting_run_and_its_mail_go_on_in_the_new_store(target, shop, lines):
    await target.import_(lines)
    await target.run("pay", thread="t", owner="ann", run_id_hint="first")
    await target.run(decisions=approve(await target.run(thread="t")))
    await target.work(until_idle=True)
    assert (shop.effects, (await texts(target, "t"))[-1]) == (["refund"], "re: unread")


async def test_a_decision_that_nobody_has_acted_on_moves_too(source, target, shop):
    await source.submit(decisions=approve(await source.run("refund")))
    await target.import_(await collect(source.export(move=True)))
    await target.work(until_idle=True)
    assert shop.effects == ["refund"]


def whole(number):
    """As jq and JavaScript write 20.0."""
    return int(float(number)) if float(number).is_integer() else float(number)


@pytest.mark.parametrize("form", ["file", "text", "splitlines", "windows", "reformatted", "sorted", "floats"])
async def test_odd_text_and_numbers_survive_the_usual_handling(source, target, tmp_path, form):
    metadata = {ODD: [2**70, 1e16, 1e-7, -0.0, 1.0, None]}
    await source.run(f"{ODD} half \ud83d", thread="tråd/🧵 \u2028", metadata=metadata)
    await source.run("refund", thread="tråd/🧵 \u2028")
    await source.add_messages("spooled", ["hello"])
    await source._store.commit(Batch(chunks=[Chunk("spooled", "ref", 0, ODD)], kept=[("spooled", "ref")]))
    await source.memory("ann").remember("odd", ODD)
    lines = await collect(source.export())
    assert {"spooled", "item", "remembered"} <= {json.loads(line)["type"] for line in lines}
    assert not any("\0" in str(value) for line in lines for value in json.loads(line).values())  # For jsonb.
    text, file = "".join(lines), tmp_path / "export.jsonl"
    file.write_text(text, encoding="utf-8")
    with file.open(encoding="utf-8") as opened:
        forms = {
            "file": opened,
            "text": text,
            "splitlines": text.splitlines(),
            "windows": "\ufeff" + text.replace("\n", "\r\n"),
            "reformatted": [json.dumps(json.loads(line)) for line in lines],
            "sorted": [json.dumps(json.loads(line, parse_float=whole), sort_keys=True) for line in lines],
            "floats": [json.dumps(json.loads(line, parse_int=float)) for line in lines],
        }
        thread, _ = await target.import_(forms[form], moved=True)
    assert await collect(target.export()) == lines
    assert (await texts(target, thread))[0].startswith(ODD)


async def test_an_export_survives_a_jsonb_column(source, target, postgres):
    await source.run(ODD, thread="t", metadata={"z": 20.0, "a": 2**70})
    lines = await collect(source.export())
    back = [postgres_sql(postgres.address, "SELECT %s::jsonb::text", line)[0][0] for line in lines]
    await target.import_(back)
    assert await collect(target.export()) == lines


async def test_an_export_that_was_indented_is_refused_with_the_way_back(target, lines):
    with pytest.raises(UsageError, match="jq -c"):
        await target.import_("\n".join(json.dumps(json.loads(line), indent=2) for line in lines))


async def test_an_export_can_be_given_straight_to_import(source, target):
    for thread in "abc":
        await source.run("hello", thread=thread)
    assert await target.import_(source.export()) == ["a", "b", "c"]


async def test_importing_again_changes_nothing_and_never_overwrites(target, lines):
    assert await target.import_(lines) == await target.import_(lines) == ["t"]
    await target.cancel("t")
    with pytest.raises(UsageError, match="Delete it first"):
        await target.import_(lines)
    assert await target.pending() == []


async def test_an_export_cut_anywhere_or_missing_any_line_is_refused(target, lines):
    for index, line in enumerate(lines):
        before, after = lines[:index], lines[index + 1 :]
        for broken in (
            before,
            [*before, line[: len(line) // 2]],
            before + after,
            [*before, line, line, *after],
        ):
            with pytest.raises((UsageError, UnreadableRecord), match="Export it again"):
                await target.import_(broken)
            if broken[: len(lines)] == lines:
                await target.delete("t")  # A line too many after the end: the thread before it was whole.
            assert await target.threads() == []


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("record", "re: paid", "re: unpaid"),
        ("record", '"version":2', '"version":3'),
        ("thread", '"format":2', '"format":3'),
        ("thread", '"id":"t"', '"id":"u"'),
        ("thread", '"owner":"ann"', '"owner":"bob"'),
        ("thread", "waiting", "completed"),
        ("item", "refund", "look"),
        ("mail", "unread", "edited"),
    ],
)
async def test_an_edited_export_is_refused(target, lines, kind, old, new):
    edited = [line.replace(old, new) if json.loads(line)["type"] == kind else line for line in lines]
    assert edited != lines
    with pytest.raises((UsageError, UnreadableRecord)):
        await target.import_(edited)
    assert await target.threads() == []


async def test_a_damaged_thread_is_named_and_the_others_are_still_exported(source, target, path):
    for thread in "abc":
        await source.run("hello", thread=thread)
    sql(path, "UPDATE journal SET checksum = 0 WHERE seq = 3 AND thread = 2")
    lines = []
    with pytest.raises(UnreadableRecord, match="Record 3 of thread 'b'"):
        async for line in source.export():
            lines.append(line)
    assert await target.import_(lines) == ["a", "c"]


async def test_damaged_mail_is_not_exported(source, path, lines):
    sql(path, "UPDATE mail SET body = '{'")
    with pytest.raises(UnreadableRecord, match="'t'"):
        await collect(source.export("t"))


async def test_an_unknown_thread_is_named(source):
    await source.add_messages("t", ["Hello."])
    with pytest.raises(NotFound, match="'typo'"):
        await collect(source.export("typo"))
