"""Trees of files as the store keeps them: contents by hash, and versions that list what changed."""
