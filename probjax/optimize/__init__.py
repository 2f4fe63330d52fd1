"""Minimise a plain function, with a check of the minimum that is found.

The package can itself be called: `pj.optimize(function, start)` is `minimize(function, start)`.
The step rules are optax optimisers, for the `optimizer=` of `minimize`, of a fit or of training.
"""

import sys
from types import ModuleType

from probjax.optimize.plain import Optimum, minimize
from probjax.optimize.rules import (
    adam,
    constant,
    exponential_decay,
    inverse_decay,
    momentum,
    newton,
    normalized,
)

__all__ = [
    "Optimum",
    "adam",
    "constant",
    "exponential_decay",
    "inverse_decay",
    "minimize",
    "momentum",
    "newton",
    "normalized",
]


class _CallablePackage(ModuleType):
    __call__ = staticmethod(minimize)


sys.modules[__name__].__class__ = _CallablePackage
