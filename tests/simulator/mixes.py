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


def _refusal_after_midnight(evidence):
    yield any(x.is_refused and x.asked_at > evidence.midnight[-1] for x in evidence.bill if evidence.midnight)


def _full_backlog(evidence):
    yield any(not arrival.is_taken for arrival in evidence.arrivals)


def _guard_rewrites_a_typed_answer(evidence):
    yield evidence.setup.typed and any(x.by_kind["answer_rewritten"] for x in evidence.journals.values())


def _guard_withholds_a_change_of_files(evidence):
    yield any(
        x.saw is not None and evidence.rulings.get(("tool_result", x.receipt)) == "refuse"
        for x in evidence.ledger
    )


MIXES = {
    "mix: a budget is met after midnight": (_refusal_after_midnight, "many owners"),
    "mix: a backlog is full": (_full_backlog, "many owners"),
    "mix: a guard rewrites a typed answer": (_guard_rewrites_a_typed_answer, "guarded work"),
    "mix: a guard withholds the result of a change of files": (
        _guard_withholds_a_change_of_files,
        "guarded work",
    ),
    "mix: a child is cancelled in a compaction": (_cancel_in_a_childs_compaction, "crowded children"),
    "mix: a fork has a spooled result": (_fork_with_a_spooled_result, "many results"),
    "mix: a stream rule fires on a fallback model": (_stream_rule_on_a_fallback, "stream rules"),
}
"""Each with the theme that favours it."""
