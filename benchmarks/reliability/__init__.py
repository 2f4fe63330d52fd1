"""Whether default sampling can be trusted. Run `python -m benchmarks.reliability --help`."""
