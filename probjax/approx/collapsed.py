"""The exact marginal of the other parameters, where every term is normal in the effects."""

import numpy as np

from probjax.approx.space import Completed, Joint
from probjax.modeling.starts import Region
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.choice import Chosen

_MOST_ROUNDING = 0.05  # That the factor may add to the log density, at the most extreme draws.
_MOST_CHECKED = 8  # Coordinates whose extremes are checked: the widest.


class Collapsed(Joint):
    """The density of what `transforms.choice` has chosen, from a `region` of the whole target."""

    def __init__(self, chosen: Chosen, region: Region) -> None:
        effects = chosen.coordinates.effects
        is_effect = chosen.whole.layout.belongs_to(effects)
        if chosen.target is chosen.whole:  # Every parameter is an effect, and is standard normal.
            region = Region(np.zeros(len(is_effect)), np.ones(len(is_effect)))
            is_effect = ~is_effect
        else:
            region = Region(region.centre[~is_effect], region.spread[~is_effect])
        super().__init__(chosen.target, region, chosen.work)
        self.effects = effects
        self.whole = chosen.whole
        self._is_drawn = is_effect
        self._standardiser = chosen.effects

    def complete(self, points: np.ndarray, chosen: np.ndarray, seed: int) -> Completed:
        rng = np.random.default_rng([seed, 1])
        whole = np.empty((len(chosen), len(self._is_drawn)))
        whole[:, ~self._is_drawn] = points[chosen]
        whole[:, self._is_drawn] = rng.standard_normal((len(chosen), self._is_drawn.sum()))
        info = {"collapsed": self.effects}
        return Completed(whole, chosen, self._rounding(whole), info)

    def _rounding(self, points: np.ndarray) -> tuple[Problem, ...]:
        """A precision whose entries differ by sixteen digits factorises to noise."""
        assert self._standardiser is not None
        others = points[:, ~self._is_drawn]
        widest = others[:, np.argsort(-others.std(axis=0))[:_MOST_CHECKED]]
        extremes = np.union1d(widest.argmin(axis=0), widest.argmax(axis=0))
        given = (self._standardiser.given(self.whole.layout.split(points[i])) for i in extremes)
        if all(conditional.rounding_error({}) < _MOST_ROUNDING for conditional in given):
            return ()
        message = (
            f"At some draws the precision matrix of {list_some(self.effects)} is so nearly "
            "singular that rounding spoils their integral. Centre and scale the predictors, keep "
            "the scales away from 0 with a prior, or use pj.sample."
        )
        return (Problem("poor_approximation", self.effects, message),)
