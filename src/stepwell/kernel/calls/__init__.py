"""A step's tool calls: planning them, waiting for people, settling their results, and recovering them."""
