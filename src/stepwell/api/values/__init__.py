"""Converts Python values to plain JSON."""
