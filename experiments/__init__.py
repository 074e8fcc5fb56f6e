"""Replications and benchmarks. Run one from the project's root: `python -m experiments.NAME`."""
