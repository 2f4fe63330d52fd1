"""Point estimates with standard errors, tests and the bootstrap. Start at `estimate.py`."""
