"""`Capability`: the one way to extend an agent."""
