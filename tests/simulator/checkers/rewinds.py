"""What is left of a conversation that was taken back, and of what was done in it."""

from tests.simulator.checkers.effects import was_asked
from tests.simulator.evidence import MARK


def rewinds_drop_their_runs_alone(evidence):
    for thread, messages in evidence.conversations.items():
        journal = evidence.journals[thread]
        dropped = journal.dropped_runs()
        said = " ".join(message.text for message in messages if message.role == "assistant")
        for record in journal.by_kind["model_replied"] if dropped else ():
            words = [part["text"] for part in record["message"]["parts"] if part["type"] == "text"]
            for mark in (found[0] for found in MARK.finditer(" ".join(words))):
                if (mark in said) == (record["run"] in dropped):
                    yield f"{mark} is {'still' if mark in said else 'no longer'} in {thread}, after a rewind"


def writes_ask_after_a_rewind(evidence):
    """If a write was taken back, the next answer makes no write unasked."""
    for entry in evidence.ledger if evidence.setup.rewinds else ():
        journal = evidence.journals[entry.thread]
        for record in journal.between(0, entry.intent["seq"], "rewound") if entry.effect == "write" else ():
            acted = any(x.acted and x.run in record["cut"]["run_ids"] for x in evidence.ledger)
            ends = journal.between(record["seq"], entry.intent["seq"], "run_ended")
            if acted and not any(x["reason"] == "answer" for x in ends) and not was_asked(evidence, entry, 0):
                yield f"{entry.call} ({entry.tool}) ran unasked, after a write was taken back"
