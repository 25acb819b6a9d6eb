"""A large text is stored whole outside the journal, and the model gets a preview of it."""
