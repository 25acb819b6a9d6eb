"""Every metric, with its unit, labels and buckets. Those under `gen_ai.` follow the GenAI conventions."""

from dataclasses import dataclass
from typing import Literal

Labels = tuple[str, ...]
"""The values of a measure's labels, in their order. An empty one is left out."""


@dataclass(frozen=True, eq=False)
class Measure:
    name: str
    kind: Literal["counter", "histogram", "gauge"]
    unit: str
    description: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


_AGENT, _ERROR, _KIND = "gen_ai.agent.name", "error.type", "stepwell.pending.kind"
_CALL = ("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", _AGENT)
_RUN = (_AGENT, "stepwell.run.level", "stepwell.run.status")
_CALL_SECONDS = tuple(2**n / 100 for n in range(14))
_TOKENS = tuple(4**n for n in range(14))
_RUN_SECONDS = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14_400, 86_400)


def _tokens(name: str, description: str) -> Measure:
    labels = (*_CALL, "gen_ai.token.modality")
    return Measure(f"gen_ai.client.inference.usage.{name}", "counter", "{token}", description, labels)


def _tokens_of_a_call(name: str, description: str) -> Measure:
    name = f"gen_ai.client.inference.operation.{name}"
    return Measure(name, "histogram", "{token}", description, _CALL, _TOKENS)


TOKENS = {
    "input_tokens": _tokens("input_tokens", "Tokens sent to models, cached ones too."),
    "output_tokens": _tokens("output_tokens", "Tokens that models wrote, reasoning too."),
    "cached_tokens": _tokens("cache_read.input_tokens", "Input tokens that came from a prompt cache."),
    "cache_write_tokens": _tokens("cache_write.input_tokens", "Input tokens that went into a prompt cache."),
    "reasoning_tokens": _tokens("reasoning.output_tokens", "Output tokens that were reasoning."),
}
"""By the field of `Usage` that each counts."""
CALL_INPUT = _tokens_of_a_call("input_tokens", "The size of each request that a model answered.")
CALL_OUTPUT = _tokens_of_a_call("output_tokens", "The size of each reply of a model.")
COST = Measure("stepwell.usage.cost", "counter", "{USD}", "What model calls cost, in US dollars.", _CALL)
MODEL_DURATION = Measure(
    "gen_ai.client.inference.duration",
    "histogram",
    "s",
    "How long each attempt at a model call took.",
    (*_CALL, _ERROR),
    _CALL_SECONDS,
)
TOOL_DURATION = Measure(
    "gen_ai.execute_tool.duration",
    "histogram",
    "s",
    "How long each attempt at a tool call took.",
    ("gen_ai.tool.name", "gen_ai.tool.type", _AGENT, _ERROR),
    _CALL_SECONDS,
)
RUNS = Measure("stepwell.runs", "counter", "{run}", "Runs that ended.", (*_RUN, "stepwell.run.reason"))
RUN_DURATION = Measure(
    "stepwell.run.duration",
    "histogram",
    "s",
    "The time from the start of a run to its end, with its waits.",
    _RUN,
    _RUN_SECONDS,
)
ITEMS_OPENED = Measure("stepwell.pending.opened", "counter", "{item}", "Items opened.", (_AGENT, _KIND))
UNKNOWN_CALLS = Measure(
    "stepwell.calls.unknown", "counter", "{call}", "Calls closed with their outcome unknown.", (_AGENT,)
)
STORE_FAULTS = Measure(
    "stepwell.store.faults", "counter", "{fault}", "Failures of the store.", ("stepwell.activity",)
)

QUEUE_DEPTH = Measure("stepwell.queue.depth", "gauge", "{thread}", "Threads that wait for a worker.")
QUEUE_AGE = Measure("stepwell.queue.age", "gauge", "s", "The longest that one of them has waited.")
THREADS_HELD = Measure("stepwell.threads.held", "gauge", "{thread}", "Threads that a live process runs.")
ITEMS = Measure("stepwell.pending.items", "gauge", "{item}", "Items that wait for a decision.", (_KIND,))
ITEMS_AGE = Measure("stepwell.pending.age", "gauge", "s", "The age of the oldest open item.", (_KIND,))

RECORDED = (
    *TOKENS.values(),
    *(CALL_INPUT, CALL_OUTPUT, COST, MODEL_DURATION, TOOL_DURATION),
    *(RUNS, RUN_DURATION, ITEMS_OPENED, UNKNOWN_CALLS, STORE_FAULTS),
)
GAUGES = (QUEUE_DEPTH, QUEUE_AGE, THREADS_HELD, ITEMS, ITEMS_AGE)
