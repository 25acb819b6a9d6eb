"""A question that is answered while its thread is busy.

It runs on a copy of the thread, which can only read. The thread itself is told of the exchange afterwards.
"""
