"""A run whose caller has timed out, or left its stream.

It goes on. But that caller's next message may take back what was asked, so the model reads it before
anything more is done.
"""
