"""Effective draws a second on ten posteriors. Run `python -m benchmarks.sampling --help`."""
