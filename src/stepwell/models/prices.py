"""Prices and context windows, from the table that ships inside genai-prices. Nothing is fetched."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from stepwell.errors import require_extra
from stepwell.kernel.format.model import Usage
from stepwell.models.bedrock_names import spellings
from stepwell.models.protocol import Model

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo, Provider

Price = Callable[[Usage, float], float]
"""Returns a call's cost in US dollars, given its usage and its time in seconds since the epoch."""

MAX_REMEMBERED_NAMES = 256

_FREE = ("local", "ollama")
_TABLE_PROVIDER_IDS = {
    "anthropic": "anthropic",
    "azure": "azure",
    "bedrock": "aws",
    "deepseek": "deepseek",
    "gemini": "google",
    "groq": "groq",
    "mistral": "mistral",
    "openai": "openai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "openrouter": "openrouter",
    "vertex": "google",
}
# Matches the ending of a model's name that says which release is meant, such as a date.
_RELEASE = re.compile(r"(-latest|-preview|[-@]\d{3,8}|(-\d{4})?-\d\d-(\d\d|\d{4}))*")
_FINE_TUNED = "ft:"


def price_of(model: Model) -> Price | None:
    """Returns None if the price is unknown, or if the `prices` extra is not installed."""
    if callable(own := getattr(model, "price", None)):
        return lambda usage, _: float(own(usage))
    provider, _, name = model.name.partition(":")
    if provider in _FREE:
        return lambda _usage, _time: 0.0
    return (
        _listed_price(_TABLE_PROVIDER_IDS[provider], name.lower())
        if provider in _TABLE_PROVIDER_IDS
        else None
    )


def require_table(model: Model) -> None:
    """Raises `UsageError` if only the `prices` extra can price this model, and it is not installed."""
    if not callable(getattr(model, "price", None)) and model.name.partition(":")[0] in _TABLE_PROVIDER_IDS:
        require_extra("prices", "genai_prices")


def listed_window(provider: str, name: str) -> int | None:
    """Returns the window that the table gives for a model. `provider` is the prefix of its spec."""
    if provider not in _TABLE_PROVIDER_IDS:
        return None
    entry = _listed(_TABLE_PROVIDER_IDS[provider], name.lower())
    return entry.context_window if entry else None


def is_loaded() -> bool:
    """Says whether the table is loaded. Until it is, `price_of` is too slow to call on an event loop."""
    return _table.cache_info().currsize > 0


@cache
def _table() -> "list[Provider]":
    try:
        # The library's `calc_price` is avoided, because it uses whatever an updater elsewhere in the process
        # has downloaded.
        from genai_prices.data import providers
    except ImportError:
        return []
    return providers


@lru_cache(maxsize=MAX_REMEMBERED_NAMES)
def _listed(provider_id: str, name: str) -> "ModelInfo | None":
    provider = next((provider for provider in _table() if provider.id == provider_id), None)
    if provider_id == "google":
        name = name.removeprefix("models/")
    names = spellings(name) if provider_id == "aws" else [name]
    entry = provider.find_model(names[0], all_providers=_table()) if provider else None
    return entry if entry and any(_is_entry_for(entry, each) for each in names) else None


@lru_cache(maxsize=MAX_REMEMBERED_NAMES)
def _listed_price(provider_id: str, name: str) -> Price | None:
    entry = _listed(provider_id, name)
    if entry is None or not _is_priced(entry):
        return None
    from genai_prices import Usage as Counts

    def price(usage: Usage, time_seconds: float) -> float:
        counts = Counts(
            # The library raises if the parts are more than the whole, and a server may say so.
            input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        rates = entry.get_prices(datetime.fromtimestamp(time_seconds, UTC))
        return float(rates.calc_price(counts)["total_price"])

    return price


def _is_priced(entry: "ModelInfo") -> bool:
    # An entry with no rate for tokens, such as one billed by the minute, would come out as free.
    rates = entry.get_prices(datetime.now(UTC))
    return entry.id.endswith(":free") or not (rates.input_mtok is None or rates.output_mtok is None)


def _is_entry_for(entry: "ModelInfo", name: str) -> bool:
    if name.endswith(":free"):
        return entry.id.endswith(":free")
    return name.startswith(_FINE_TUNED) or _is_release_of(entry.id, name) or _names_exactly(entry.match, name)


def _names_exactly(clause: "MatchLogic", name: str) -> bool:
    """Says whether a clause names this very model, or a release of it.

    The library also matches by prefix and substring, which would price `o4-mini-pro` as `o4-mini`.
    """
    from genai_prices import types

    match clause:
        case types.ClauseOr(clauses) | types.ClauseAnd(clauses):
            return any(_names_exactly(inner, name) for inner in clauses)
        case types.ClauseRegex(pattern):
            found = re.match(pattern, name)
            return found is not None and _is_release_of(found[0], name)
        case (
            types.ClauseEquals(known)
            | types.ClauseStartsWith(known)
            | types.ClauseEndsWith(known)
            | types.ClauseContains(known)
        ):
            return _is_release_of(known, name)
    return False


def _is_release_of(known: str, name: str) -> bool:
    known = known.lower().rstrip("-@")
    return name.startswith(known) and _RELEASE.fullmatch(name, len(known)) is not None
