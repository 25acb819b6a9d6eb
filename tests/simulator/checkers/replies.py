"""What stream rules, output types, cost limits and wrappers promise."""

import re
from collections import defaultdict

from tests.simulator.evidence import CHECKED, TRIGGERS


def masked_text_goes_nowhere(evidence):
    if evidence.setup.stream_rules:
        places = {
            "the store": evidence.stored_bytes.decode("latin-1"),
            "a subscriber": str([evidence.streams, [reader.events for reader in evidence.readers]]),
            "a stream's text": "".join(e.get("text", "") for events in evidence.streams for e in events),
            "a caller": str(evidence.results),
            "a tool": str([entry.arguments for entry in evidence.ledger]),
        }
        for name, text in places.items():
            if TRIGGERS["mask"] in text:
                yield f"masked text reached {name}"


def blocked_replies_do_nothing(evidence):
    for entry in evidence.ledger:
        op = entry.arguments["op"].split()[0]
        reply = evidence.first_said.get(op, "")
        if TRIGGERS["stop"] in reply or TRIGGERS["retry"] in reply:
            yield f"{entry.call} ran, though its reply was to be discarded"
        elif TRIGGERS["pause"] in reply and not any(
            not vote.item.tool
            and re.search(rf"{op}\b", str(vote.item.arguments))
            and vote.decision["type"] == "approve"
            and vote.reply != "lost"
            and vote.at < entry.at
            for vote in evidence.votes
        ):
            yield f"{entry.call} ran, though its reply was paused and nobody approved it"


def typed_answers_are_valid(evidence):
    for result in evidence.results if evidence.setup.typed else ():
        run = evidence.runs[result.run_id] if result.reason == "answer" else None
        if run and run.has_model and run.thread not in evidence.asides:
            output = result.output if isinstance(result.output, dict) else vars(result.output)
            if output | {"mark": str(output.get("mark")).removesuffix(CHECKED)} not in evidence.answers:
                yield f"run {result.run_id} gave {output}, which is no valid answer of the model's"


def cost_limit_holds(evidence):
    for journal in evidence.journals.values() if evidence.setup.priced else ():
        limit, spent = None, defaultdict(float)
        for record in journal.records:
            usage = record.get("usage", {}) if record["kind"] != "run_ended" else {}
            spent[record["run"]] += usage.get("cost") or 0
            if usage.get("input_tokens") and not usage.get("cost"):
                yield f"{record['kind']} of run {record['run']} used tokens at no cost"
            if record["kind"] == "configured" and "limits" in record["changes"]:
                limit = record["changes"]["limits"].get("cost")
            if record["kind"] == "model_requested" and limit and spent[record["run"]] > limit + 1e-9:
                yield f"run {record['run']} asked the model with {spent[record['run']]} of {limit} spent"


def wrapper_sees_all_and_changes_nothing(evidence):
    for entry in evidence.ledger if evidence.setup.wrapped else ():
        if (entry.key, entry.attempt, entry.arguments) not in evidence.wrapped:
            yield f"{entry.call} ran as {entry.tool}({entry.arguments}), which no wrapper was shown"
