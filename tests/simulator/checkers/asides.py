"""Questions on the side: they change nothing, and their thread hears of each once."""

from tests.simulator.evidence import MARK


def asides_only_read(evidence):
    for entry in evidence.ledger:
        if entry.thread in evidence.asides and entry.effect != "read":
            yield f"{entry.call} ran as {entry.tool} ({entry.effect}) in an aside"
    for thread in evidence.asides:
        journal = evidence.journals[thread]
        if journal.by_kind["children_spawned"] or any("decision" in x for x in journal.closings.values()):
            yield f"the aside {thread} started a child, or waited for a person"


def asides_are_heard_once(evidence):
    for run in evidence.runs.values():
        if not (thread := evidence.asides.get(run.thread)):
            continue
        journal = evidence.journals[thread]
        heard = [record for record in journal.by_kind["aside_heard"] if record["run_id"] == run.id]
        if len(heard) != (run.ended["reason"] == "answer"):
            yield f"the aside {run.id} ended with {run.ended['reason']}, and was heard {len(heard)} times"
        for record in heard:
            later = [
                x for x in evidence.held_prompts() if x.thread == thread and x.record["seq"] > record["seq"]
            ]
            if later and not journal.changes_of_view(record["seq"], later[0].record["seq"]):
                read = " ".join(message.text for message in later[0].messages)
                if (count := read.count(MARK.search(str(run.request["messages"]))[0])) != 1:
                    yield f"the next request of {thread} tells of the aside {run.id} {count} times"
