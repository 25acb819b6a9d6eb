"""Connections to servers, and the messages on them."""
