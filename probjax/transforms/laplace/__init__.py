"""Laplace's approximation to a target's integral over some of its parameters, the *effects*.

Throughout, f is the negative log joint density of the free parameters x and the effects u, both
flat and unconstrained, and H is its Hessian in u. `approximation.py` is the place to start.
"""
