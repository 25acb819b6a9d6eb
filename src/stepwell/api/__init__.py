"""What a user declares: agents, their tools and their rules."""
