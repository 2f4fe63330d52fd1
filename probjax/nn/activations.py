"""A network's functions by name, which is how files and pickles hold them."""

import copyreg
import pkgutil
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from probjax.modeling.networks import Network

Function = Callable[[Array], Array]

_NAMES = (
    "celu elu gelu glu hard_sigmoid hard_silu hard_tanh identity leaky_relu log_sigmoid "
    "log_softmax mish relu relu6 selu sigmoid silu soft_sign softmax softplus sparse_plus "
    "sparse_sigmoid squareplus standardize tanh"
)
ACTIVATIONS: dict[str, Function] = {name: getattr(jax.nn, name) for name in _NAMES.split()}


def name_of(function: Function) -> str | None:
    """Its key in `ACTIVATIONS`, if it is there."""
    return next((name for name, known in ACTIVATIONS.items() if known is function), None)


@dataclass(frozen=True)
class _Global:
    """Stands in a pickle for the object at this "module:name"."""

    name: str


def name_lambdas(network: Network) -> Network:
    """For pickle, which refuses a lambda even if a module names it, as Equinox's MLP has one."""

    def by_name(leaf: object) -> object:
        is_lambda = isinstance(leaf, types.FunctionType) and leaf.__name__ == "<lambda>"
        # Another process has another `__main__`, so cloudpickle must be left to copy those.
        if not is_lambda or leaf.__module__ not in sys.modules.keys() - {"__main__"}:
            return leaf
        known = vars(sys.modules[leaf.__module__]).items()
        return next((_Global(f"{leaf.__module__}:{k}") for k, v in known if v is leaf), leaf)

    return jax.tree.map(by_name, network)


def find_lambdas(network: Network) -> Network:
    """The reverse of `name_lambdas`."""

    def find(leaf: object) -> object:
        return pkgutil.resolve_name(leaf.name) if isinstance(leaf, _Global) else leaf

    return jax.tree.map(find, network)


def _reduce(function: Function) -> str | tuple[Any, ...]:
    name = getattr(function, "__name__", "")
    for module in (jax.nn, jax.numpy, jax.scipy.special):
        if vars(module).get(name) is function:
            return pkgutil.resolve_name, (f"{module.__name__}:{name}",)
    return function.__reduce_ex__(2)  # The first protocol that serves any class.


# JAX wraps these functions in objects that pickle refuses, and that deepcopy turns into strangers.
# They may be anywhere in a user's network, static fields included, so only their types can be told.
for _wrapper in {type(function) for function in ACTIVATIONS.values()} - {types.FunctionType}:
    copyreg.pickle(_wrapper, _reduce)
