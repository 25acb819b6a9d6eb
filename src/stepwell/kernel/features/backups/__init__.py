"""A run that was restored from a backup may have gone on in the original, so it asks before it acts."""
