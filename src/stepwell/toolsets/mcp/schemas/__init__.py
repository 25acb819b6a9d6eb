"""The JSON Schemas that servers write."""
