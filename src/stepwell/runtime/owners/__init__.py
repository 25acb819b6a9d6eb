"""Serving many owners: their usage, budgets and caps."""
