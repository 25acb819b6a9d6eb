"""Keeping a server's secrets out of results, errors and logs."""
