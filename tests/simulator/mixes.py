"""Features that were built apart, met together. Each function yields, for each chance, whether they were."""


def _cancel_in_a_childs_compaction(evidence):
    for run in evidence.runs.values():
        state = None
        for record in run.records if run.parent else ():
            yield (
                state == "compaction"
                and record["kind"] == "run_interrupted"
                and record["reason"] == "cancelled"
            )
            state = record.get("states", [state])[-1]


def _fork_with_a_spooled_result(evidence):
    for fork, source in evidence.forks.items():
        yield any((fork, call) in evidence.chunks for call in evidence.journals[source].calls)


def _stream_rule_on_a_fallback(evidence):
    for prompt in evidence.held_prompts():
        fired = evidence.journals[prompt.thread].by_kind["stream_rule_fired"]
        yield prompt.model == "fallback" and any(x["attempt"] == prompt.record["attempt"] for x in fired)


MIXES = {
    "mix: a child is cancelled in a compaction": (_cancel_in_a_childs_compaction, "crowded children"),
    "mix: a fork has a spooled result": (_fork_with_a_spooled_result, "many results"),
    "mix: a stream rule fires on a fallback model": (_stream_rule_on_a_fallback, "stream rules"),
}
"""Each with the theme that favours it."""
