"""A graph of nodes, written by a developer or by the model. Each node that does work starts children.

A tool node's child is a *tool run*: a run with no model that makes one call. So a node needs no code of its
own for approvals, retries or recovery.
"""
