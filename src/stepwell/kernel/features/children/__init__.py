"""Runs that work for other runs: their reports, and the budget, rules and unknown outcomes of their tree.

A parent and its child share nothing but mail, so each has its own journal and may run in any process.
"""
