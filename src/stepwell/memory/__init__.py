"""Long-term memory, spooled texts and the archive: storing them and searching them."""
