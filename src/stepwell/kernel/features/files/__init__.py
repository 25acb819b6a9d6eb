"""Files in a thread. The driver stores their content beside the journal, and records only refer to it."""
