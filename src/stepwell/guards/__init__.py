"""Capabilities that check what goes into a run and what comes out. `docs/guides/guards.md` explains them."""

from stepwell.api.capability import Ask, Rewrite
from stepwell.guards.guard import Guard, Refuse, TryAgain
from stepwell.guards.redact import Redact

__all__ = ["Ask", "Guard", "Redact", "Refuse", "Rewrite", "TryAgain"]
