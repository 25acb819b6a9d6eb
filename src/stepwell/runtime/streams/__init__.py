"""Following a thread as it goes: events, live text, and word from other processes."""
