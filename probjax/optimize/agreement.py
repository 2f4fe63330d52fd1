"""Check that the processes of one job would all take the same steps."""

import jax

from probjax.program.core import Program
from probjax.runtime.cluster import require_same_call
from probjax.runtime.devices import current_place, is_spread


def require_same_steps(step: Program, state: object) -> None:
    """Each process holds its own copy of the `state`, and nothing would show the copies parting.

    That is easily brought about, by a schedule or a likelihood that reads `len(y)` or `y.mean()`.
    """
    place = current_place()
    if place.distributed:
        constants = [array for array in step.constants if not is_spread(array)]
        parts = {
            "the starting weights": jax.tree.leaves(state),
            "the optimizer, the network or the likelihood": (step.digest, constants),
        }
        require_same_call(place, parts)
