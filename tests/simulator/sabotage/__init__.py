"""Ways to break Stepwell on purpose, each with the checker that must notice."""

from tests.simulator.sabotage import owners, policy, runs, said
from tests.simulator.sabotage.registry import SABOTAGES

__all__ = ["SABOTAGES", "owners", "policy", "runs", "said"]
