"""Optimisers of a plain function. The package is itself callable: `pj.optimize(f, start)`."""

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
