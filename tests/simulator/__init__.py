"""A seeded simulator: the real runtime, on a virtual clock, in a world where everything fails.

Start with `simulation.py`. To add a feature:

1. name it in `dice.py`, with its chance, and favour it in one of `themes.py`;
2. make it happen in `people.py` (callers), `model.py`, `tools.py`, `agents.py`, `teams.py` or `nemesis.py`;
3. write down in `evidence.py` what the outside world sees of it;
4. add a checker under `checkers/`, and a sabotage in `sabotage/` that shows it bites.

All randomness comes from `world.dice`, and nothing may iterate over a set.
"""
