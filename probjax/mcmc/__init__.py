"""Markov chain Monte Carlo: kernels, warm-up, the driver, and the checks of a run."""
