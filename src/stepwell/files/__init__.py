"""The content of files: extracting their text, storing it by hash, and loading it for a model."""
