"""Everything that the command prints or asks."""
