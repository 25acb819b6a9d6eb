"""What fits in the window, and what becomes of the rest."""

import re

from tests.simulator.evidence import BUILT_IN_READS, MARK, text_of

_PREVIEW = re.compile(r"\[This is ([\d,]+) characters long[^\]]*? ref '([^']+)'")
_STAND_INS = (
    "[Left out here.",
    "[Notice] The turns before",
    "[Notice] The current task",
    "Contents of paper",
    ") was here. Call",
)


def nothing_is_over_the_window(evidence):
    """The agent's own, or a smaller one that the model's provider has named."""
    for prompt in evidence.prompts + evidence.summaries:
        journal, windows = evidence.journals[prompt.thread], [evidence.setup.window]
        if prompt.record and journal.holds(prompt.record):
            named = {}
            for record in journal.between(0, prompt.record["seq"], "model_failed", "configured"):
                if "windows" in record.get("changes", ()):
                    named.clear()  # The program has since said otherwise.
                elif record.get("window"):
                    named[record["attempt"]] = record["fault"].get("context_window")
            windows += [
                named.get(other.record["attempt"])
                for other in evidence.prompts
                if (other.thread, other.model) == (prompt.thread, prompt.model)
                and other.record
                and journal.holds(other.record)
            ]
        if prompt.tokens > (window := min(filter(None, windows), default=prompt.tokens)):
            yield f"a {prompt.request.purpose} of {prompt.thread} takes {prompt.tokens} tokens of {window}"


def task_stays(evidence):
    """Unless it is itself too long, and the model is told where the rest is."""
    for prompt in evidence.held_prompts():
        journal, run = evidence.journals[prompt.thread], prompt.record["run"]
        runs = [run] + [
            r["run_id"]
            for r in journal.by_kind["request_joined"]
            if r["into"] == run and r["seq"] < prompt.record["seq"]
        ]
        asked = str([evidence.runs[each].request.get(key) for each in runs for key in ("messages", "input")])
        shown = "".join(message.text for message in prompt.messages)
        # A trim keeps the start, so it takes a mark only if a preview's or a notice's words come first.
        is_trimmed = "[Left out here" in shown and (_PREVIEW.search(asked) or "[Notice from" in asked)
        compactions = journal.between(0, prompt.record["seq"], "compacted")
        has_stale_task = compactions and compactions[-1]["run"] != run and "task" in compactions[-1]
        is_cut = "[Left out here. Find it" in shown or (is_trimmed and not has_stale_task)
        for found in MARK.finditer(asked):
            if found[0] not in shown and not is_cut:
                yield f"request {prompt.record['cursor']} of {prompt.thread} lacks its task, {found[0]}"


def what_leaves_is_archived(evidence):
    said, last = {}, {}
    for prompt in evidence.held_prompts():
        last[prompt.thread] = prompt
        journal = evidence.journals[prompt.thread]
        if journal.changes_of_view() and not journal.dropped_runs():
            texts = [text_of(part) for message in prompt.messages for part in message.parts]
            said.setdefault(prompt.thread, {}).update(dict.fromkeys(texts))
    for thread, texts in said.items():
        ended = {}
        # These may have left before any request showed them.
        for record in evidence.journals[thread].records[: last[thread].record["seq"]]:
            if record["kind"] == "call_ended":
                texts[record["text"]], ended[record["call_id"]] = None, record["text"]
            elif record["kind"] == "hooks_ran" and "result" in record:  # It has replaced that text.
                texts.pop(ended.get(record["call_id"]), None)
        kept = [text_of(part) for message in last[thread].messages for part in message.parts]
        for text in texts:
            is_kept = text in kept or any(x.endswith(text) for x in evidence.archives.get(thread, ()))
            if not is_kept and not any(words in text for words in _STAND_INS):
                yield f"{text!r:.120} left the window of {thread}, and is not in its archive"


def previews_have_their_text(evidence):
    for thread, journal in evidence.journals.items():
        for record, body in zip(journal.records, journal.bodies, strict=True):
            # A memory may be a copy of another thread's preview, and a fork holds what its source recalled.
            is_quoted = record.get("tool") in BUILT_IN_READS or "rom memory, one JSON" in body
            if record["kind"] in ("request_accepted", "call_ended", "messages_added") and not is_quoted:
                for size, ref in _PREVIEW.findall(body):
                    chunks = evidence.chunks.get((thread, ref), {})
                    whole = "".join(chunks.get(number, "") for number in range(len(chunks)))
                    if f"{len(whole):,}" != size:
                        yield f"{ref} of {thread} has {len(whole):,} of its {size} characters"


def forks_outlive_their_source(evidence):
    for fork, left in evidence.orphaned_chunks.items():
        for (thread, ref), chunks in evidence.chunks.items():
            if thread == fork and left.get((thread, ref)) != chunks:
                yield f"{ref} of {fork} went with {evidence.forks[fork]}, which it is a fork of"
