"""Admitting a request, taking the model's turns, and ending a run. Start with `advance.py`."""
