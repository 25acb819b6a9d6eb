"""Real folders: the source that is read once, and the cache in which commands run."""
