"""What is stored, or passes between threads. docs/architecture.md says how to change any of it safely.

A feature's own records are in that feature's folder.
"""
