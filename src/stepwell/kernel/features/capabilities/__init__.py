"""The hooks and the state of users' capabilities.

A hook may do I/O, so the kernel asks its driver to call it. What it decides is journaled, and is never
asked again.
"""
