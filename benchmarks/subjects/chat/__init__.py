"""Each runtime as a chat product would use it. Every module has an async context manager, `chat`."""
