"""Driving threads: taking requests in, feeding the kernel, and committing. Start with `session.py`."""
