"""Reading the present state of threads, runs and pending items."""
