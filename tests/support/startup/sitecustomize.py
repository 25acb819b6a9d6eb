"""Runs first in each Python process that a test starts, since its folder is on PYTHONPATH."""

import atexit
import gc
import sys

# Such a process spends most of its life importing, and by default a third of that in collections.
gc.set_threshold(100_000)

# Collecting those modules at exit is another quarter of a short process. A test of what is said at exit
# runs Python with `-X dev` or `-W`, and then everything is collected as usual.
if not sys.warnoptions:
    atexit.register(gc.freeze)
