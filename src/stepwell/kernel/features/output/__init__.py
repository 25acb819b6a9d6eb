"""Typed answers.

One comes as JSON text, or as a call of the final tool. Either is taken from any model.
"""
