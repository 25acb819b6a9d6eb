"""Benchmarks. docs/operating/performance.md says how to run each."""
