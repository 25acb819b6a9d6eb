"""`stepwell code`: the agent, the tools of the project that it gets, and the conversation with it."""
