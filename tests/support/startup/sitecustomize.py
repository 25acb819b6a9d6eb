"""Runs first in each Python process that a test starts, since its folder is on PYTHONPATH."""

import gc

# Such a process spends most of its life importing, and by default a third of that in collections.
gc.set_threshold(100_000)
