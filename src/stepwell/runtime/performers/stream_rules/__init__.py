"""Applying stream rules to a reply while it arrives."""
