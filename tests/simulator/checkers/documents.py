"""Files, the provider's citations, and tools that are found by a search."""

from tests.simulator.evidence import BUILT_IN_READS, MARK, text_of


def files_reach_the_model_whole(evidence):
    for prompt in evidence.held_prompts() if evidence.files else ():
        for part in (part for message in prompt.messages for part in message.parts):
            if "is not in this thread's store" in text_of(part):
                yield f"{prompt.thread} has lost the content of a file: {text_of(part)}"
            for file in (x for x in (part, *getattr(part, "images", ())) if hasattr(x, "data")):
                if file.data.decode() != evidence.files[file.name]:
                    yield f"{prompt.thread} sent {file.name} as {file.data!r}"


def records_hold_no_file(evidence):
    for thread, journal in evidence.journals.items() if evidence.files else ():
        for record, body in zip(journal.records, journal.bodies, strict=True):
            is_new = record["kind"] in ("request_accepted", "call_ended")
            if is_new and record.get("tool") not in BUILT_IN_READS and '"data":' in body:
                yield f"record {record['seq']} of {thread} holds the content of a file"


def citations_are_kept(evidence):
    for run in evidence.runs.values() if evidence.cited else ():
        if run.ended and run.ended["reason"] == "answer" and not run.all("handed_over"):
            # A hook that rejects an answer takes back the citations so far.
            rejections = [x["seq"] for x in run.all("hooks_ran") if x.get("is_rejected")]
            replies = [x for x in run.all("model_replied") if x["seq"] > max(rejections, default=0)]
            kept = [x for x in replies[:-1] if not x.get("is_claim")] + replies[-1:]  # Others were rejected.
            said = [found[0] for x in kept for found in MARK.finditer(str(x["message"]))]
            due = {evidence.cited[mark] for mark in said if mark in evidence.cited}
            # A mask rewrites the text, which then has no citations.
            given = {each["url"] for each in run.ended.get("citations", ())}
            if due - given and not evidence.setup.stream_rules:
                yield f"the result of {run.id} lacks the citations {sorted(due - given)}"


def found_tools_stay_loaded(evidence):
    for prompt in evidence.held_prompts() if evidence.setup.tool_search and not evidence.setup.team else ():
        searches = evidence.journals[prompt.thread].between(0, prompt.record["seq"], "call_ended")
        found = {name for record in searches for name in record.get("loaded", ())}
        shown = {schema.name for schema in prompt.request.tools} & {"pay", "put", "look"}
        is_copy = prompt.thread in evidence.forks or prompt.thread in evidence.asides
        if shown != found and prompt.releases == 1 and not is_copy:
            yield f"{prompt.thread} has found {sorted(found)}, and is shown {sorted(shown)}"
