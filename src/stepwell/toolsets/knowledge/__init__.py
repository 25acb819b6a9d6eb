"""`Knowledge`: search over documents, with citations."""
