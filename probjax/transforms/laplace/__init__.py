"""Laplace's approximation to a target's integral over some of its parameters, the *effects*.

Throughout, f is the negative log joint density of the free parameters x and the effects u, both
flat and unconstrained, and H is its Hessian in u. `approximation.py` is the place to start.

| To | See |
|---|---|
| Evaluate f and its derivatives | `integrand.py`, after `scaling.py` has non-centred the effects |
| Get H's entries | `declared.py` for Gaussian effects, and otherwise `probed.py` |
| Factorise H | `sparsity.py` |
| Find the mode of u | `modes.py` |
| Refine the integral | `quadrature.py` |
| Report values and their variances | `outputs.py`, `variances.py` |
| Integrate at many x in one call | `many.py` |
"""
