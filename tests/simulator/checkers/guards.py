"""What each guard ruled, against what the model read, the tools got and the callers were told."""

from tests.simulator.checkers import approvals
from tests.simulator.evidence import CHECKED, MARK, REWRITTEN_AMOUNT, SECRET, text_of


def _was_approved(votes, mark):
    return any(
        vote.item.about and mark in str(vote.item.arguments) and vote.decision["type"] == "approve"
        for vote in votes
        if vote.reply in (None, "accepted")
    )


def _leaks(evidence, subject, kind, text, votes=None):
    for found in MARK.finditer(text):
        ruling = evidence.rulings.get((subject, mark := found[0]), "nothing")
        is_allowed = f" {kind} " not in mark or ruling == "pass"
        is_allowed |= ruling == "rewrite" and text.startswith(CHECKED, found.end())
        if not (is_allowed or (ruling == "ask" and _was_approved(evidence.votes[:votes], mark))):
            yield f"{mark}, of which the guard said {ruling}"


def models_read_only_what_passed(evidence):
    for prompt in evidence.prompts + evidence.summaries if evidence.setup.guards else ():
        text = " ".join(text_of(part) for message in prompt.messages for part in message.parts)
        for subject, kind in (("input", "message"), ("tool_result", "receipt")):
            for leak in _leaks(evidence, subject, kind, text, prompt.votes):
                yield f"the model of {prompt.thread} read {leak}"


def tools_get_only_what_passed(evidence):
    for entry in evidence.ledger if evidence.setup.guards else ():
        if not entry.arguments["op"].startswith("op"):
            continue
        ruling = evidence.rulings.get(("tool_call", entry.arguments["op"]), "nothing")
        is_allowed = ruling == "pass" or (ruling, entry.arguments["amount"]) == ("rewrite", REWRITTEN_AMOUNT)
        asked = [vote for vote in approvals.given_for(evidence, entry) if vote.item.asked_by == "hook"]
        if not (
            is_allowed or (ruling == "ask" and any(approvals.has_the_arguments(entry, x) for x in asked))
        ):
            yield f"{entry.call} ran with {entry.arguments}, of which the guard said {ruling}"


def _to_its_second_mark(text):
    """An answer that was cut off and continued has several, and the guard goes by the first."""
    starts = [found.start() for found in MARK.finditer(text)]
    return text[: starts[1]] if starts[1:] else text


def callers_get_only_what_passed(evidence):
    """Words that come with calls are no answer, so the guard never rules on those."""
    if not evidence.setup.guards:
        return
    answered = [x for x in evidence.results if x.reason == "answer" and evidence.runs[x.run_id].has_model]
    answers = [_to_its_second_mark(str(x.output)) for x in answered]
    yield from (f"a caller got {x}" for text in answers for x in _leaks(evidence, "answer", "words", text))
    streamed = ["".join(e["text"] for e in x if e.get("type") == "text_delta") for x in evidence.streams]
    for text in streamed + [x.text for x in evidence.results]:
        for leak in _leaks(evidence, "answer", "words", text):
            yield from [] if leak.endswith("nothing") else [f"a caller was shown {leak}"]


def redacted_text_goes_nowhere(evidence):
    """The store's file is searched after every commit. What it may hold packed is searched at the end."""
    if not evidence.setup.redacts:
        return
    places = {
        "a journal": [journal.bodies for journal in evidence.journals.values()],
        "a stored text": [evidence.archives, evidence.chunks, evidence.memories],
        "a model": [(x.request.system, x.messages) for x in evidence.prompts + evidence.summaries],
        "a subscriber": [evidence.streams, evidence.tree_streams, [x.events for x in evidence.readers]],
        "a stream's text": "".join(e.get("text", "") for events in evidence.streams for e in events),
        "a caller": evidence.results,
        "a tool": [entry.arguments for entry in evidence.ledger],
    }
    reached = [*evidence.secrets_seen, *(name for name, value in places.items() if SECRET in str(value))]
    yield from (f"redacted text reached {name}" for name in dict.fromkeys(reached))
