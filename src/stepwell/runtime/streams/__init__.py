"""Following a thread as it goes: its events, its live text, and what a person should see of them."""
