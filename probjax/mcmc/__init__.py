"""Markov chain Monte Carlo: kernels, warm-up, the driver and diagnostics."""
