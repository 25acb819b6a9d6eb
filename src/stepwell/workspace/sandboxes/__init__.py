"""Where a command runs, and what it can reach from there."""
