"""The parts of `python -m benchmarks.postgres`."""
