"""Copy the arrays that a jitted helper closes over, so that later edits cannot reach a program."""

from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from probjax.program.flow import open_up


def with_own_constants(jaxpr: Jaxpr) -> Jaxpr:
    """The jaxpr with copies of the NumPy arrays inside it. One that has none is returned as is."""
    equations = list(map(_with_own_parameters, jaxpr.eqns))
    return jaxpr if _are_the_same(equations, jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _with_own_parameters(equation: JaxprEqn) -> JaxprEqn:
    params = {name: _copied(value) for name, value in equation.params.items()}
    is_unchanged = _are_the_same(params.values(), equation.params.values())
    return equation if is_unchanged else equation.replace(params=params)


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.array(value)
    if type(value) is tuple:  # As the branches of a `cond` are.
        parts = tuple(map(_copied, value))
        return value if _are_the_same(parts, value) else parts
    if not isinstance(value, Jaxpr | ClosedJaxpr):
        return value
    jaxpr, constants = open_up(value)
    own = with_own_constants(jaxpr)
    copies = list(map(_copied, constants))
    if own is jaxpr and _are_the_same(copies, constants):
        return value
    return value.replace(jaxpr=own, consts=copies) if isinstance(value, ClosedJaxpr) else own


def _are_the_same(ones: Any, others: Any) -> bool:
    return all(one is other for one, other in zip(ones, others, strict=True))
