"""What the side-by-side benchmarks share: environments, samples and reports."""
