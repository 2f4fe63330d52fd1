"""Sparse precision matrices, factorised in JAX so that they can be differentiated.

Start at `precision.py`. `ordering.py` sorts the rows into leaves, a core and a dense border, and
defines those terms. `pattern.py` lays the entries out in one vector. Cholesky's method is in
`leaves.py` and `ragged.py` for the leaves, in `square.py` for the border, and for the core in
whichever of `band.py`, `blocks.py`, `cyclic.py` and `square.py` is chosen by `core.py`.
"""

from probjax.linalg.pattern import Pattern
from probjax.linalg.precision import Factor, Precision

__all__ = ["Factor", "Pattern", "Precision"]
