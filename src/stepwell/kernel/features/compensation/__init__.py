"""Undoing the finished nodes of a workflow that has failed or was cancelled.

Each undo is one more node, and so a tool run, with the approvals and the recovery of any call.
"""
