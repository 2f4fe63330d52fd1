"""The samplers that `pj.sample` offers, and their settings."""

from dataclasses import dataclass

from probjax.mcmc.kernel import Kernel
from probjax.mcmc.nuts import DEEPEST, nuts_kernel
from probjax.mcmc.proposals import HMC_KERNEL, METROPOLIS_KERNEL
from probjax.runtime.errors import require_count, suggest


@dataclass(frozen=True, kw_only=True)
class Method:
    """`step=None` tunes the step and the metric. A number fixes both: every unconstrained
    coordinate then moves on that scale, and warm-up only discards draws.

    `metric` is "diagonal", "dense", or "auto" to let warm-up choose, low rank included.
    """

    target_accept: float = 0.8
    step: float | None = None
    metric: str = "auto"

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}.")
        if self.step is not None and not 0 < self.step < float("inf"):
            raise ValueError(f"step must be a positive number, not {self.step!r}.")
        if self.metric not in (known := ("auto", "diagonal", "dense")):
            raise ValueError(f"There is no metric {self.metric!r}. {suggest(self.metric, known)}")

    @property
    def kernel(self) -> Kernel:
        raise NotImplementedError

    @property
    def most_steps(self) -> int:
        """The most whole steps that one draw may take."""
        return 1


@dataclass(frozen=True, kw_only=True)
class NUTS(Method):
    """The No-U-Turn sampler. A trajectory doubles at most `max_depth` times."""

    max_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if require_count(self.max_depth, "max_depth") > DEEPEST:
            raise ValueError(f"max_depth can be at most {DEEPEST}, not {self.max_depth}.")

    @property
    def kernel(self) -> Kernel:
        return nuts_kernel(int(self.max_depth))

    @property
    def most_steps(self) -> int:
        return 2 ** int(self.max_depth) - 1


@dataclass(frozen=True, kw_only=True)
class HMC(Method):
    """Hamiltonian Monte Carlo with a tuned, jittered length, or with `steps` leapfrog steps."""

    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None:
            require_count(self.steps, "steps")

    @property
    def kernel(self) -> Kernel:
        return HMC_KERNEL

    @property
    def most_steps(self) -> int:
        return int(self.steps or 1023)


@dataclass(frozen=True, kw_only=True)
class Metropolis(Method):
    """Random-walk Metropolis with normal proposals. It needs no gradient."""

    target_accept: float = 0.3

    @property
    def kernel(self) -> Kernel:
        return METROPOLIS_KERNEL


def as_method(method: str | Method) -> Method:
    """The settings object for what the user gave as `method`."""
    if isinstance(method, Method):
        return method
    known = {"nuts": NUTS, "hmc": HMC, "metropolis": Metropolis}
    if (name := str(method).strip().lower()) not in known:
        raise ValueError(f"There is no method {method!r}. {suggest(name, known)}")
    return known[name]()
