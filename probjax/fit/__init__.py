"""Estimates, their errors and their diagnosis; marginal likelihood; the bootstrap."""
