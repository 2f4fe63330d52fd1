"""Compiled loops that run a kernel for many draws, on threads or vectorized. See `base.py`."""
