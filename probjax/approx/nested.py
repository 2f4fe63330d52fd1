"""The nested Laplace approximation, as in INLA (Rue, Martino and Chopin 2009).

Laplace's method integrates the Gaussian effects out at each value of the other parameters. Given
those, the effects are drawn from its normal, with the mean corrected for skew to first order. Where
the draws' importance ratios allow, resampling then removes the error of both approximations.
Where there are too many effects for that, `inner_error.py` measures it.
"""

from collections.abc import Callable

import numpy as np

from probjax.approx.importance import Weighted, resample, weigh
from probjax.approx.inner_error import Inner, judge_inner
from probjax.approx.mapping import Mapped
from probjax.approx.space import Completed, Space, Unsuited, log_density
from probjax.mcmc.improper import improper_problem
from probjax.modeling.layout import scalar_names
from probjax.modeling.starts import Region
from probjax.modeling.target import Target
from probjax.results.psis import HIGHEST_K
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.laplace.approximation import laplace
from probjax.transforms.laplace.compiling import only_if_called
from probjax.transforms.laplace.declared import Declared
from probjax.transforms.laplace.many import DRAWS_A_POINT, Integrals, Many

_FACTORS_A_VALUE = 3  # With its share of the draws.
_LEAST_WORK = 1e6  # Of a value.
_POINTS_A_TURN = 64  # Their modes are found from those of earlier turns.

# The weights of the joint draws are used at once if this share is effective, with a k below this.
_GOOD_SHARE = 0.25
_SAFE_K = 0.5
# Otherwise, if their ESS is above `_HOPELESS_ESS`, each point gets `_SEVERAL` draws of the effects.
# Those weights are used if their ESS is above `_FAIR_ESS`.
_SEVERAL = 5
_HOPELESS_ESS = 25
_FAIR_ESS = 150
_MOST_NUMBERS = 6e7  # That they may hold.
_ABSURD_SKEW = 10.0  # The distance from an effect's mode to its mean, in standard deviations.
# Searches for the effects' other peaks start so many times their typical size away.
_SEARCHES = 15
_REACHES = (0.5, 1.0, 2.0)
_MOST_RESUMPTIONS = 6
_APART = 5.0  # Standard deviations between two peaks.
_NEGLIGIBLE_FALL = 5.0  # In the log density: under 1% of the mass.
_MOST_LOST = 0.01  # The share of draws that may be dropped, for want of an integral, unreported.


class Nested(Space):
    """Laplace's marginal density. It remembers the modes that it has found, to start from.

    Args:
        target: The posterior.
        effects: Its Gaussian effects.
        region: Where the target's searches start.
        most_coupled: The most effects that one term may link; more raise `TooCoupled`.
    """

    def __init__(
        self, target: Target, effects: tuple[str, ...], region: Region, most_coupled: int
    ) -> None:
        with only_if_called():  # Its own programs serve only to measure the error.
            self._laplace = laplace(
                target,
                effects,
                region.centre,
                priors=True,
                jacobians=True,
                most_coupled=most_coupled,
            )
        if not isinstance(self._laplace.hessian, Declared):
            raise Unsuited(f"the precision of {list_some(effects)} cannot be read off the model")
        self._many = Many(self._laplace.integrand, self._laplace.hessian)
        is_free = ~target.layout.belongs_to(effects)
        own = Region(region.centre[is_free], region.spread[is_free])
        work = _FACTORS_A_VALUE * (self._laplace.hessian.work + self._laplace.derivatives.work)
        layout = self._laplace.integrand.free
        super().__init__(target, layout, own, work + _LEAST_WORK, effects)
        self.whole = self._laplace.integrand.source
        self._joint = Mapped(log_density, self.whole, self.whole.program.work / DRAWS_A_POINT)
        self._places: list[np.ndarray] = []
        self._modes: list[np.ndarray] = []

    def _values(self, points: np.ndarray) -> np.ndarray:
        return self._integrals(self._many.values, points)[0]

    def _gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._integrals(self._many.gradients, points)

    def _integrals(
        self, job: Callable[[np.ndarray, np.ndarray], Integrals], points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        unit = points.std(axis=0) if len(points) > _POINTS_A_TURN else np.ones(self.size)
        values, gradients = np.zeros(len(points)), np.zeros(points.shape)
        for first in range(0, len(points), _POINTS_A_TURN):
            rows = np.arange(len(points))[first : first + _POINTS_A_TURN]
            # Where a search fails, its start may be to blame.
            for starts in (self._nearest(points[rows], unit), self._laplace.start):
                found = job(points[rows], np.broadcast_to(starts, (len(rows), starts.shape[-1])))
                values[rows], gradients[rows] = -found.values, -found.gradients
                is_found = np.isfinite(found.values)
                self._places.extend(points[rows[is_found]])
                self._modes.extend(found.modes[is_found])
                if not len(rows := rows[~is_found]):
                    break
        return values, gradients

    def complete(self, points: np.ndarray, chosen: np.ndarray, seed: int) -> Completed:
        rng = np.random.default_rng([seed, 1])
        count = len(chosen)
        whole, log_proposals = self._with_effects(points, chosen, rng)
        kept = np.flatnonzero(np.isfinite(log_proposals))
        if not len(kept):
            raise Unsuited(f"{list_some(self.effects)} have no smooth peak at any draw")
        problems = self._runaway(points[chosen[kept[0]]], rng) + self._lost(1 - len(kept) / count)
        info: dict[str, object] = {"integrated": self.effects, "dropped": count - len(kept)}
        log_weights = np.zeros(len(kept))

        if not self._laplace.hessian.is_constant:  # Or else the integral is exact.
            problems += self._other_peaks(_central(points[chosen[kept]]), rng)
            found, sources = self._weighed(whole, log_proposals), chosen
            is_usable = found.pareto_k < _SAFE_K and found.ess > _GOOD_SHARE * count
            has_room = _SEVERAL * whole.size <= _MOST_NUMBERS
            if not is_usable and found.ess > _HOPELESS_ESS and has_room:
                sources = np.repeat(chosen, _SEVERAL)
                found = self._weighed(*self._with_effects(points, sources, rng))
                is_usable = found.ess > _FAIR_ESS
            info |= {
                "effects_pareto_k": found.pareto_k,
                "effects_ess": found.ess,
                "effects_reweighted": is_usable,
            }
            if is_usable:
                problems += self._heavy_ratios(found.pareto_k)
                picked = resample(found.weights, count, rng)
                return Completed(found.points[picked], sources[picked], problems, info)
            log_weights, inner, figures = self._inner_error(points[chosen[kept]], rng)
            problems += inner
            info |= figures
        picked = kept[resample(np.exp(log_weights), count, rng)]
        return Completed(whole[picked], chosen[picked], problems, info)

    def _weighed(self, whole: np.ndarray, log_proposals: np.ndarray) -> Weighted:
        log_ratios = self._joint(whole)[:, 0] - log_proposals
        return weigh(whole, np.where(np.isfinite(log_ratios), log_ratios, -np.inf))

    def _inner_error(self, draws: np.ndarray, rng: np.random.Generator) -> Inner:
        central = _central(draws)
        at = self._laplace.starting_at(central, self._nearest(central[None], 1.0)[0])
        return judge_inner(self._laplace, at, draws, self.is_log, rng)

    def _with_effects(
        self, points: np.ndarray, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Flat vectors of the whole target, and the approximation's log density at each."""
        is_effect = self.whole.layout.belongs_to(self.effects)
        whole = np.zeros((len(chosen), len(is_effect)))
        whole[:, ~is_effect] = points[chosen]
        log_proposals = np.zeros(len(chosen))
        # The repeats of a point share its factor, some at a time.
        turns = (np.arange(len(chosen)) - np.searchsorted(chosen, chosen)) % DRAWS_A_POINT
        shares = np.cumsum(turns == 0) - 1
        shared = points[chosen[turns == 0]]
        for first in range(0, len(shared), _POINTS_A_TURN):
            some = shared[first : first + _POINTS_A_TURN]
            noise = rng.standard_normal((len(some), DRAWS_A_POINT, is_effect.sum()))
            found = self._many.draws(some, self._nearest(some, 1.0), noise)
            rows = np.flatnonzero((shares >= first) & (shares < first + len(some)))
            owners, own = shares[rows] - first, turns[rows]
            whole[np.ix_(rows, is_effect)] = found.draws[owners, own]
            # The volume in the marginal cancels that in the effects' normal.
            heights = np.where(np.isfinite(found.values), found.heights, np.nan)
            log_proposals[rows] = -heights[owners] - np.vecdot(noise, noise)[owners, own] / 2
        return whole, np.where(np.isfinite(whole).all(axis=1), log_proposals, np.nan)

    def _runaway(self, x: np.ndarray, rng: np.random.Generator) -> tuple[Problem, ...]:
        """Where a density only levels off, Newton's method stops, but the skew is absurd."""
        layout = self._laplace.integrand.effects
        noise = rng.standard_normal((1, DRAWS_A_POINT, layout.size))
        noise[0, 0] = 0.0
        found = self._many.draws(x[None], self._nearest(x[None], 1.0), noise)
        mean, *others = found.draws[0]
        sd = np.sqrt(np.mean((others - mean) ** 2, axis=0))
        names = layout.owners(np.flatnonzero(np.abs(mean - found.modes[0]) > _ABSURD_SKEW * sd))
        with_priors = {name for _, owners in layout.prior_of for name in owners}
        if flat := [name for name in names if name not in with_priors]:
            return (improper_problem(flat),)
        message = (
            f"Laplace's approximation is poor for {list_some(names)}: the data bound it on one "
            "side only, as when a predictor separates the outcomes. Use pj.sample."
        )
        return (Problem("poor_approximation", names, message),) if names else ()

    def _other_peaks(self, x: np.ndarray, rng: np.random.Generator) -> tuple[Problem, ...]:
        """Under a heavy tail or a square, an effect may have a second peak, which no draw nears."""
        layout = self._laplace.integrand.effects
        noise = rng.standard_normal((1, DRAWS_A_POINT, layout.size))
        here = self._many.draws(x[None], self._nearest(x[None], 1.0), noise)
        [mode] = here.modes
        sd = np.sqrt(np.mean((here.draws[0] - mode) ** 2, axis=0))
        blocks = layout.split(mode)
        sizes = layout.join(
            {n: np.full(u.shape, np.sqrt(np.mean(u**2))) for n, u in blocks.items()}
        )
        reaches = np.resize(_REACHES, (_SEARCHES, 1))
        scattered = mode + reaches * sizes * rng.standard_normal((_SEARCHES, layout.size))
        starts = np.vstack([-mode, scattered])
        for _ in range(_MOST_RESUMPTIONS):  # A search is slow where the density is not concave.
            found = self._many.values(np.tile(x, (len(starts), 1)), starts)
            if np.isfinite(found.values).all():
                break
            starts = found.modes
        is_apart = np.abs(found.modes - mode) > _APART * sd
        # Several effects may have moved at once, so the fall in height is shared among them.
        is_weighty = found.values - here.values < _NEGLIGIBLE_FALL * is_apart.sum(axis=1)
        if not len(apart := np.flatnonzero(is_apart[is_weighty].any(axis=0))):
            return ()
        labels = list_some(np.array(scalar_names(layout.blocks))[apart], 4)
        message = (
            f"Given the other parameters, the posterior has separate modes in {labels}, and the "
            "draws are all from one. Use pj.sample, with a start for each."
        )
        return (Problem("multimodal", layout.owners(apart), message),)

    def _heavy_ratios(self, k: float) -> tuple[Problem, ...]:
        if k <= HIGHEST_K:
            return ()
        message = (
            f"Laplace's approximation is poor for {list_some(self.effects)}: their Pareto k is "
            f"{k:.2f}, and should be under {HIGHEST_K}. Given the data they are skewed, as with "
            "few binary rows or small counts a group, so tails may be too short. Use pj.sample."
        )
        return (Problem("poor_approximation", self.effects, message),)

    def _lost(self, share: float) -> tuple[Problem, ...]:
        if share <= _MOST_LOST:
            return ()
        message = (
            f"{share:.0%} of the draws were dropped, because {list_some(self.effects)} had no "
            "smooth peak there, so part of the posterior is missing. Use pj.sample."
        )
        return (Problem("poor_approximation", self.effects, message),)

    def _nearest(self, points: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
        """For each point, the mode at the nearest one that is known."""
        if not self._places:
            return np.tile(self._laplace.start, (len(points), 1))
        places = np.array(self._places)
        nearest = (np.argmin(np.sum(((places - x) / unit) ** 2, axis=1)) for x in points)
        return np.array([self._modes[number] for number in nearest])


def _central(points: np.ndarray) -> np.ndarray:
    standardised = np.nan_to_num((points - points.mean(axis=0)) / points.std(axis=0))
    return points[np.argmin(np.linalg.norm(standardised, axis=1))]
