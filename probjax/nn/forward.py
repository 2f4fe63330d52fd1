"""One training pass of a batch through a network, in which dropout and batch norm are active.

A layer may sit anywhere in a user's own code, which hands it neither a random key nor a state. So
it gets its key from `current_pass()`, and sends its new state back as a cotangent: see
`batchnorm.py`.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager

import jax
from jax import Array

# JAX keys its caches of traces by this value, so a user's jitted helper is traced for each pass.
_CURRENT = jax.make_user_context(None)


@dataclasses.dataclass(eq=False)
class Pass:
    """What the layers are told while the pass is traced, and what they note down."""

    rows: int
    key: Array
    """The random key of this step."""
    reports: bool = True
    """Whether batch norms send their moments back. A line search only wants the loss."""
    may_be_mapped: bool = True
    """False if it is known that no dropout is inside a `vmap`."""
    is_probe: bool = False
    """Whether `rows` is a number that no other size is a multiple of."""

    has_dropout: bool = False
    is_mapped: bool = False
    """Whether a dropout was inside a `vmap`."""
    reached: set[str] = dataclasses.field(default_factory=set)
    """The paths of the batch norms that the gradient goes through."""
    faults: list[str] = dataclasses.field(default_factory=list)
    """Errors to raise after the pass. Within it, `apply_to_rows` would catch them."""
    _numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def next_key(self) -> Array:
        """A key that no other call in this pass gets."""
        return jax.random.fold_in(self.key, next(self._numbers))


def current_pass() -> Pass | None:
    """The pass in progress; None in prediction."""
    found: Pass | None = _CURRENT.value
    return found


def during(forward: Pass) -> AbstractContextManager[None]:
    """A context in which `forward` is the `current_pass`."""
    context: AbstractContextManager[None] = _CURRENT(forward)
    return context
