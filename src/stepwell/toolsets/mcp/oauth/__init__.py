"""Logging in to remote servers. The SDK runs the flows, and keeps and refreshes the tokens."""
