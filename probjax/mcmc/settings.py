"""The samplers that `pj.sample` offers, and their settings."""

import math
from dataclasses import dataclass

import numpy as np

from probjax.mcmc.kernels.base import Kernel
from probjax.mcmc.kernels.nuts import DEEPEST, nuts_kernel
from probjax.mcmc.kernels.proposals import HMC_KERNEL, METROPOLIS_KERNEL
from probjax.runtime.errors import require_count, suggest

_METRICS = ("auto", "diagonal", "dense")
_LONGEST_HMC_TRAJECTORY = 2**10 - 1  # In steps, as for NUTS at its default depth.


@dataclass(frozen=True, kw_only=True)
class Method:
    """The settings that `NUTS`, `HMC` and `Metropolis` have in common."""

    target_accept: float = 0.8
    step: float | None = None
    metric: str = "auto"

    def __post_init__(self) -> None:
        if not (_is_number(self.target_accept) and 0 < self.target_accept < 1):
            raise ValueError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}.")
        if self.step is not None:
            require_positive(self.step, "step")
        if not (isinstance(self.metric, str) and self.metric in _METRICS):
            raise ValueError(
                f"There is no metric {self.metric!r}. {suggest(self.metric, _METRICS)}"
            )

    @property
    def kernel(self) -> object:
        """The code of one transition. It is for the sampler's own use."""
        return self._kernel

    @property
    def most_steps(self) -> int:
        """The most steps that one draw may take, where a split step counts as one."""
        return 1

    @property
    def _kernel(self) -> Kernel:
        raise NotImplementedError

    @property
    def _has_variable_length(self) -> bool:
        """Whether `most_steps` is a limit on a trajectory, and not its length."""
        return False


@dataclass(frozen=True, kw_only=True)
class NUTS(Method):
    """The No-U-Turn sampler, which is the default `method` of `pj.sample`.

    Each draw doubles a Hamiltonian trajectory until it turns back on itself. A leapfrog step that
    is too long for the curvature where it is gets split into shorter ones, unless `step` is given.

    Args:
        target_accept: The mean acceptance probability that the step size is tuned to, between 0 and
            1 (Stan's `adapt_delta`). A higher one gives shorter steps and fewer divergences.
        step: A fixed step size, for every parameter on its unconstrained scale. Nothing is then
            tuned, and warm-up only discards draws. By default the step and the metric are tuned.
        metric: The form of the inverse mass matrix: `"diagonal"`, `"dense"` (for up to 5,000
            parameters), or `"auto"` to let warm-up choose.
        max_depth: The most times that a trajectory may double, from 1 to 15. It then has
            `2**max_depth - 1` steps.

    Raises:
        ValueError: If a setting is out of range.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> post = pj.sample(model, method=pj.NUTS(target_accept=0.95))
        >>> post.info["method"]
        "NUTS(target_accept=0.95, step=None, metric='auto', max_depth=10)"
    """

    max_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if require_count(self.max_depth, "max_depth") > DEEPEST:
            raise ValueError(f"max_depth can be at most {DEEPEST}, not {self.max_depth}.")

    @property
    def most_steps(self) -> int:
        """The most steps that one draw may take, where a split step counts as one."""
        return 2 ** int(self.max_depth) - 1

    @property
    def _kernel(self) -> Kernel:
        return nuts_kernel(int(self.max_depth))

    @property
    def _has_variable_length(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class HMC(Method):
    """Hamiltonian Monte Carlo, which accepts or rejects the end of one trajectory for each draw.

    Pass it as the `method` of `pj.sample`. It suits hundreds of short chains on a GPU.

    Args:
        target_accept: The mean acceptance probability that the step size is tuned to, between 0
            and 1.
        step: A fixed step size, for every parameter on its unconstrained scale. Nothing is then
            tuned, and warm-up only discards draws. By default the step and the metric are tuned.
        metric: The form of the inverse mass matrix: `"diagonal"`, `"dense"` (for up to 5,000
            parameters), or `"auto"` to let warm-up choose.
        steps: The number of leapfrog steps in a trajectory. The step size then varies at random by
            up to 10%. By default the trajectory's length is tuned, and varies by up to 50%.
            If you fix `step`, give this too, or every trajectory will have 1,023 steps.

    Raises:
        ValueError: If a setting is out of range.

    Examples:
        >>> method = pj.HMC(steps=20)  # For pj.sample(model, method=method).
        >>> method
        HMC(target_accept=0.8, step=None, metric='auto', steps=20)
    """

    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None:
            require_count(self.steps, "steps")

    @property
    def most_steps(self) -> int:
        """The most steps that one draw may take, where a split step counts as one."""
        return int(self.steps or _LONGEST_HMC_TRAJECTORY)

    @property
    def _kernel(self) -> Kernel:
        return HMC_KERNEL

    @property
    def _has_variable_length(self) -> bool:
        return self.steps is None


@dataclass(frozen=True, kw_only=True)
class Metropolis(Method):
    """Random-walk Metropolis, with normal proposals on the unconstrained scale.

    Pass it as the `method` of `pj.sample`. It needs no gradient, so it can sample a density with
    jumps, but it needs many more draws than NUTS.

    Args:
        target_accept: The share of proposals that the step size is tuned to accept, between 0
            and 1.
        step: A fixed standard deviation for the proposals, for every parameter on its unconstrained
            scale. Nothing is then tuned, and warm-up only discards draws. By default the
            proposals' covariance is tuned.
        metric: The form of that covariance: `"diagonal"`, `"dense"` (for up to 5,000 parameters),
            or `"auto"` for a dense one up to 64 parameters and a diagonal one beyond.

    Raises:
        ValueError: If a setting is out of range.

    Examples:
        >>> method = pj.Metropolis(step=0.5)  # For pj.sample(model, method=method, draws=20_000).
        >>> method
        Metropolis(target_accept=0.3, step=0.5, metric='auto')
    """

    target_accept: float = 0.3

    @property
    def _kernel(self) -> Kernel:
        return METROPOLIS_KERNEL


def as_method(method: str | Method) -> Method:
    """The settings object for what the user gave as `method`."""
    if isinstance(method, Method):
        return method
    known = {"nuts": NUTS, "hmc": HMC, "metropolis": Metropolis}
    if isinstance(method, type) and method in known.values():
        raise ValueError(f"method is the class itself. Call it: method=pj.{method.__name__}().")
    if (name := str(method).strip().lower()) not in known:
        raise ValueError(f"There is no method {method!r}. {suggest(name, known)}")
    return known[name]()


def require_positive(value: float, name: str) -> None:
    """Refuse an argument that is not one finite number above 0."""
    if not (_is_number(value) and 0 < value < math.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def _is_number(value: object) -> bool:
    array = np.asarray(value)
    return array.size == 1 and array.dtype.kind in "biuf"
