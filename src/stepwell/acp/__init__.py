"""The Agent Client Protocol, by which an editor drives an agent. `docs/guides/editors.md` explains it.

Start at `serving.py`, which has the protocol's methods, and `session.py`, which takes a turn.
"""
