"""The store for several machines. It needs the `postgres` extra."""
