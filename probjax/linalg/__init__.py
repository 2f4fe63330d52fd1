"""Structured precision matrices, factorised in JAX so that they can be differentiated."""

from probjax.linalg.pattern import Pattern
from probjax.linalg.precision import Factor, Precision

__all__ = ["Factor", "Pattern", "Precision"]
