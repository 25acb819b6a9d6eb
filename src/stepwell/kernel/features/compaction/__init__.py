"""Keeping a long thread inside the model's window, and archiving what leaves it.

The journal is never rewritten. These records change only the view of it that the model gets.
"""
