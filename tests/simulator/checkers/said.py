"""The index of what was said, by its rows against the journals."""

from hashlib import blake2b

from tests.simulator.evidence import MARK


def _is_indexed(mark, hashes):
    """No two marks have the same number, and a number is a search term as it stands."""
    return blake2b(mark[:-1].split()[-1].encode(), digest_size=6).digest() in hashes


def _marks(journal):
    """Yield the first mark of each request and answer, with its seq and whether a search should find it."""
    dropped = journal.dropped_runs()
    joined = {record["run_id"]: record["into"] for record in journal.by_kind["request_joined"]}
    for record in (*journal.by_kind["request_accepted"], *journal.by_kind["run_ended"]):
        if record["kind"] == "request_accepted":
            holders, is_shown = [record["seq"]], record["request"].get("run_mode") != "internal_wake"
        else:
            holders = [record["output_seq"]] if record.get("output_seq") else record.get("text_seqs")
            is_shown = record["reason"] == "answer"
        if holders and (mark := MARK.search(journal.bodies[holders[0] - 1])):
            run = joined.get(record["run_id"], record["run_id"])
            yield mark[0], record["seq"], is_shown and run not in dropped


def index_has_what_stands(evidence):
    """A guard may take a request's words away, so then only their absence can be demanded."""
    for thread, hashes_by_seq in evidence.said.items():
        journal = evidence.journals[thread]
        is_rewritten = any(record["hook"] == "on_input" for record in journal.by_kind["hooks_ran"])
        for mark, seq, stands in _marks(journal):
            is_indexed = _is_indexed(mark, hashes_by_seq.get(seq, b""))
            if is_indexed and not stands:
                yield f"{mark} is in the index of {thread}, though it was taken back or never accepted"
            elif stands and not is_indexed and not (is_rewritten and journal.records[seq - 1].get("request")):
                yield f"{mark} of record {seq} is not in the index of {thread}"
