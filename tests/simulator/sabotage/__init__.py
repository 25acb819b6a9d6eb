"""Ways to break Stepwell on purpose, each with the checker that must notice."""

from tests.simulator.sabotage import policy, runs
from tests.simulator.sabotage.registry import SABOTAGES

__all__ = ["SABOTAGES", "policy", "runs"]
