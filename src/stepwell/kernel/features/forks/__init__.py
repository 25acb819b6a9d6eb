"""A new thread that starts with the conversation and the state of another."""
