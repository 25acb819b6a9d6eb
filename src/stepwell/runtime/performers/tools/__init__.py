"""Checking calls, running them, and reading their results."""
