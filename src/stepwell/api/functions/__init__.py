"""Adapts a user's function for a model: its schema, and the arguments that it is called with."""
