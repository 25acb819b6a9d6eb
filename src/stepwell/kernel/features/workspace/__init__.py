"""Which version of a workspace's files goes with each point of the conversation.

The kernel knows only the names of versions. The driver stores a version before any record names it.
"""
