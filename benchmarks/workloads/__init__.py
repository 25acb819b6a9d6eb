"""One module for each kind of workload: what its process does, how it is sampled, and what it shows."""
