"""Calling a server's tool, answering its questions, and reading its result."""
