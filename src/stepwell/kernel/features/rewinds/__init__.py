"""Taking a conversation back to before one of its runs, as when a user edits a message or regenerates an
answer.

The journal keeps everything, and what the dropped runs did stays done.
"""
