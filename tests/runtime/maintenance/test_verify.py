"""`verify` finds each kind of damage, and says in which thread."""

import asyncio
import json
import zlib

import pytest

from stepwell import Runtime
from stepwell.errors import NotFound
from stepwell.events import CallStarted, ModelReplied
from tests.support.runs import records, sql

pytestmark = pytest.mark.sqlite_only

BAD = "(SELECT key FROM threads WHERE id = 'bad')"
DAMAGE = {
    "changed text": (
        f"UPDATE journal SET body = replace(body, 'paid', 'owed') WHERE thread = {BAD}",
        "checksum",
    ),
    "emptied record": (f"UPDATE journal SET body = '' WHERE seq = 4 AND thread = {BAD}", "Record 4"),
    "missing first": (f"DELETE FROM journal WHERE seq = 1 AND thread = {BAD}", "Record 1"),
    "missing middle": (f"DELETE FROM journal WHERE seq = 4 AND thread = {BAD}", "Record 4"),
    "missing end": (f"DELETE FROM journal WHERE seq > 4 AND thread = {BAD}", "does not agree"),
    "moved record": (
        "UPDATE journal SET (body, checksum) = (SELECT body, checksum FROM journal WHERE seq = 3) "
        f"WHERE seq = 4 AND thread = {BAD}",
        "Record 4",
    ),
    "newer version": (f"UPDATE journal SET version = 3 WHERE seq = 4 AND thread = {BAD}", "newer release"),
    "another's journal": ("UPDATE threads SET nonce = 'other' WHERE id = 'bad'", "its journal is"),
    "mail": (f"INSERT INTO mail (thread, body) VALUES ({BAD}, '{{')", "mailbox"),
    "missing item": (f"DELETE FROM pending WHERE thread = {BAD}", "pending item"),
    "changed item": (
        f"UPDATE pending SET item = replace(item, 'refund', 'look') WHERE thread = {BAD}",
        "item",
    ),
    "unreadable item": (f"UPDATE pending SET item = '{{' WHERE thread = {BAD}", "damaged"),
    "missing run": (f"DELETE FROM runs WHERE ended_seq AND thread = {BAD}", "row of run"),
    "missing open run": (f"DELETE FROM runs WHERE NOT ended_seq AND thread = {BAD}", "row of run"),
    "run's status": (f"UPDATE runs SET status = 'failed' WHERE ended_seq AND thread = {BAD}", "row of run"),
    "unreadable run": (f"UPDATE runs SET status = 'x' WHERE thread = {BAD}", "damaged"),
    "unreadable standing": ("UPDATE threads SET standing = '{' WHERE id = 'bad'", "damaged"),
    "standing": (
        """UPDATE threads SET status = 'completed', standing = '{"status":"completed"}' WHERE id = 'bad'""",
        "",
    ),
}


@pytest.fixture
async def runtime(shop, path):
    async with Runtime(shop.agent, store=path) as runtime:
        for thread in ("bad", "good"):
            await runtime.run("pay", thread=thread)
            await runtime.run("refund", thread=thread)
        yield runtime


async def test_a_sound_store_verifies_while_it_is_in_use(runtime, shop):
    await runtime.submit("unread", thread="good")
    await runtime.submit("unread", thread="new")
    running = asyncio.create_task(runtime.run("hold"))
    await shop.gate.reached()
    assert await runtime.verify() == []
    shop.gate.open()
    await running
    with pytest.raises(NotFound, match="'typo'"):
        await runtime.verify("typo")


@pytest.mark.parametrize("kind", DAMAGE)
async def test_damage_is_reported_with_its_thread(runtime, path, kind):
    statement, words = DAMAGE[kind]
    sql(path, statement)
    found = await runtime.verify()
    assert any(words in problem for problem in found)
    assert all("'bad'" in problem for problem in found)
    assert (await runtime.verify("bad"), await runtime.verify("good")) == (found, [])


@pytest.mark.parametrize(
    ("kind", "offset", "changes", "words"),
    [
        (CallStarted, 1, {}, "while it is running"),
        (CallStarted, 0, {"call_id": "invented"}, "does not follow"),
        (ModelReplied, 0, {"states": ["starting"]}, "not a legal move"),
        (ModelReplied, 0, {"kind": "from_the_future"}, "newer release"),
    ],
)
async def test_a_record_with_a_good_checksum_that_breaks_a_rule_is_reported(
    runtime, path, kind, offset, changes, words
):
    seq = [isinstance(record, kind) for record in await records(runtime, "bad")].index(True) + 1
    ((body,),) = sql(path, f"SELECT body FROM journal WHERE seq = ? AND thread = {BAD}", seq)
    body, seq = json.dumps(json.loads(body) | changes).encode(), seq + offset
    statement = f"UPDATE journal SET body = ?, checksum = ? WHERE seq = ? AND thread = {BAD}"
    sql(path, statement, body, zlib.crc32(body, seq), seq)
    assert any(f"Record {seq} of thread 'bad'" in text and words in text for text in await runtime.verify())


@pytest.mark.parametrize("table", ["memories", "chunks"])
async def test_a_damaged_memory_or_stored_text_is_reported(runtime, path, table):
    await runtime.memory("ann").remember("size", "Medium.")
    await runtime.run("word " * 1_000_000, thread="long")
    sql(path, f"UPDATE {table} SET body = x'22ff22'")
    assert ["is damaged" in problem for problem in await runtime.verify()] == [True]
