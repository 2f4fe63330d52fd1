"""Marginal likelihood: some parameters, the *effects*, are integrated out."""

from probjax.fit.marginal.objective import marginal_objective

__all__ = ["marginal_objective"]
