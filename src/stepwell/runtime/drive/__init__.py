"""Driving threads: feeding the kernel, committing, and telling watchers. Start with `session.py`."""
