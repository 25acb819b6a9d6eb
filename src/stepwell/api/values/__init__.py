"""Python values as plain JSON."""
