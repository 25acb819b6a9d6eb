"""Work on whole threads and stores: export, import, fork, verify and delete."""
