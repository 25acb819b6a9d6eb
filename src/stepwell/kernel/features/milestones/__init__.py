"""Phases. When the model says that it is done, a verifier decides whether it is."""
