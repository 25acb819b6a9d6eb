"""Telling `on_pending` again of an item that nobody has decided."""
