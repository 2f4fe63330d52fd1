"""`pj.approximate`: from a model to approximate draws that have been checked."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from probjax.approx.methods import METHODS, Job, run
from probjax.approx.paths import NoStart
from probjax.approx.result import as_posterior
from probjax.approx.space import Unsuited
from probjax.modeling.analysis import checked_structure
from probjax.modeling.layout import Layout
from probjax.modeling.model import Model
from probjax.modeling.starts import explain_no_start, starting_region
from probjax.optimize.minibatch import require_optimizer
from probjax.results.posterior import Posterior
from probjax.runtime.errors import ModelError, require_count, suggest
from probjax.runtime.machine import require_memory
from probjax.runtime.placement import placed, settle_place
from probjax.runtime.problems import warn_of
from probjax.transforms.summing.recovery import Recovery
from probjax.transforms.summing.summed import exact_plan, sum_out
from probjax.transforms.summing.undefined import naming_undefined_values

if TYPE_CHECKING:
    from optax import GradientTransformation

_POINTS_AT_ONCE = 256  # That a GPU would evaluate, to judge whether the job is worth one.
_COPIES = 6  # Of the draws, that may be held at one time.
_LEAST_PROPOSALS = 2000


@placed
def approximate(
    model: Model,
    *,
    method: str = "auto",
    draws: int = 4000,
    batch_size: int | None = None,
    optimizer: "GradientTransformation | None" = None,
    seed: int = 0,
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
) -> Posterior:
    """Approximate a model's posterior without MCMC, and check the approximation.

    Each method fits a proposal distribution. Its draws are weighted by importance sampling against
    the posterior, and resampled. Pareto's k of the weights says whether the result can be trusted.
    If a problem is reported, use `pj.sample`. It works only in double precision.

    Args:
        model: The model, with its data.
        method: `"laplace"` integrates Gaussian effects out, and fits a normal at each mode of the
            other parameters. `"pathfinder"` takes the best normal along each of several L-BFGS
            paths. `"advi"` fits a normal by stochastic gradients. `"auto"` chooses by the model's
            structure and size, and tries another method if the first is poor.
        draws: The number of draws to return.
        batch_size: For ADVI, the number of rows that each step uses. By default it uses them all,
            though `"auto"` takes a million rows or so in batches of 1,024.
        optimizer: For ADVI, an optax transformation; by default `optax.adam(0.05)`. Its steps are
            in posterior standard deviations, and it is restarted at each stage of ADVI.
        seed: The same seed gives the same draws.
        device: `"cpu"`, `"gpu"` or a JAX device. By default a GPU, if there is one and the job is
            large.

    Returns:
        A `Posterior` with one chain, so each quantity has the shape (1, draw, ...) and R-hat is
        NaN. Its `info` has the `"method"` that was used, the `"reason"`, and the `"pareto_k"`.

    Raises:
        ModelError: If the method or `batch_size` does not suit the model, if the model has no
            continuous parameter, or if a discrete unknown cannot be summed out.
        ValueError: If an option is invalid, or JAX's 64-bit mode is off.

    Warns:
        InferenceWarning: For each of the result's `problems`, such as `poor_approximation` or
            `multimodal`.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> post = pj.approximate(model)
        >>> post.converged, post["coef"].shape
        (True, (1, 4000, 2))
    """
    _require_method(method, is_tuned=batch_size is not None or optimizer is not None)
    draws = require_count(draws, "draws")
    seed = require_count(seed, "seed", 0)
    batch_size = None if batch_size is None else require_count(batch_size, "batch_size")
    if optimizer is not None:
        require_optimizer(optimizer)
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise ValueError(
            "pj.approximate needs double precision (float64), but JAX's 64-bit mode is off. Its "
            "weights are small differences of large log densities, which float32 rounds away. "
            "Leave JAX_ENABLE_X64 unset, or use pj.sample."
        )

    structure = checked_structure(model)
    written = structure.target
    sums = exact_plan(written, "An approximation")
    target = sum_out(written, sums)
    _require_room(target.layout, written.layout, draws)
    settle_place(lambda: _POINTS_AT_ONCE * target.program.work, several=False)
    usual = starting_region(written)
    region = usual.within(written.layout, target.layout)
    job = Job(structure, target, region, draws, batch_size, optimizer, seed)
    with np.errstate(all="ignore"), naming_undefined_values(written, usual):
        try:
            posterior = as_posterior(job, run(job, method), model, Recovery(written, sums))
        except NoStart:
            explain_no_start(target, job.region.centre, model.data)
        except Unsuited as cause:
            message = f"Laplace's method does not suit this model, because {cause}."
            raise ModelError(f'{message} Use method="pathfinder", or pj.sample.') from None
    warn_of(posterior.problems)
    return posterior


def _require_method(method: str, is_tuned: bool) -> None:
    known = ("auto", *METHODS)
    if not isinstance(method, str) or method not in known:
        raise ValueError(f"There is no method {method!r}. {suggest(method, known)}")
    if is_tuned and method not in ("auto", "advi"):
        raise ValueError(f'batch_size and optimizer are for method="advi", not {method!r}.')


def _require_room(layout: Layout, written: Layout, draws: int) -> None:
    if layout.size == 0:
        raise ModelError(
            "The model has no continuous parameter. Declare one with m.param; for discrete "
            "unknowns alone, pj.sample is exact."
        )
    scalars = sum(quantity.size for quantity in written.quantities)
    needed = 8 * max(_COPIES * layout.size * max(draws, _LEAST_PROPOSALS), 2 * scalars * draws)
    cure = "Lower draws=, derive fewer values, or use pj.sample with keep=."
    require_memory(needed, "This approximation", cure)
