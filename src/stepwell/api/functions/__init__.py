"""Between a user's function and a model: its schema, and the arguments that it is called with."""
