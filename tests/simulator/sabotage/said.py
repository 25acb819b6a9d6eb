"""Sabotages of the index of what was said."""

from stepwell.kernel import records as r
from stepwell.runtime.drive import indexing
from tests.simulator.sabotage.registry import sabotage


@sabotage(indexing, "said_in", caught_by="index_has_what_stands", seed=1_000_000_001)
def answer_is_not_indexed(said_in, record, state):
    return [] if isinstance(record, r.RunEnded) else said_in(record, state)


@sabotage(indexing, "said_in", caught_by="index_has_what_stands", theme="documents", seed=192)
def rewind_leaves_the_index_alone(said_in, record, state):
    return [] if isinstance(record, r.Rewound) else said_in(record, state)
