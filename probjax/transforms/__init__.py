"""Rewrites of a `Target` that leave the posterior as it is, and make it quicker to sample."""
