"""Spans and metrics. Nothing here runs unless something has been set up to collect them."""
