"""The text of a file, for a model that cannot take the file itself.

`text.py` decides how a file is read. A document goes to `process.py`, which runs `readers.py` within limits.
"""
