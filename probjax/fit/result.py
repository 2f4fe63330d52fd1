"""What a fit returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from probjax.fit.draws import laplace_draws, with_uncertain_states
from probjax.fit.hypotheses import ChiSquaredTest, wald_test
from probjax.fit.profile import profile_curve, profile_limits
from probjax.fit.record import FitRecord
from probjax.fit.reporting import joined
from probjax.modeling.layout import (
    Names,
    find_places,
    scalar_names,
    scalar_owners,
    select,
    selected_names,
    selected_places,
)
from probjax.modeling.prediction.predict import DRAWS_OF_A_FIT, predict
from probjax.optimize.bounds import link, link_slope, unlink
from probjax.optimize.search import MOST_DENSE
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import ModelError, require_count, require_level
from probjax.runtime.placement import placed


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitRecord):
    """Estimates (`params`) and standard errors (`se`) by name, on the scale of the model."""

    kind = "fit"

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the free parameters; NaN for any that has no standard error."""
        if self._covariance is None:
            raise ModelError(f"No covariance is formed for more than {MOST_DENSE:,} parameters.")
        names = scalar_names(q for q in self._quantities if q.name in self.free)
        return pd.DataFrame(self._covariance, names, names, copy=True)

    @property
    def device(self) -> str:
        """Where the fit ran."""
        return self.settings["device"]

    @property
    def aic(self) -> float:
        """Akaike's criterion. Lower is better, among fits to the same data."""
        return 2 * self._estimated_count - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `observation_count` as the sample size."""
        return math.log(self.observation_count) * self._estimated_count - 2 * self.log_likelihood

    @property
    def _estimated_count(self) -> int:
        """As in lme4, the coefficients count under `reml=True` too."""
        restricted = self.settings.get("reml", ())
        return self.parameter_count + sum(q.size for q in self._quantities if q.name in restricted)

    def summary(self, level: float = 0.95, *, names: Names = None) -> pd.DataFrame:
        """A row for each scalar, with its Wald interval and, on the real line, a test of 0.

        Args:
            level: The probability that each interval covers.
            names: A quantity, a row such as "u[Anoka]", or a list of these. By default, all.

        Returns:
            The rows in the order asked, with the columns estimate, se, lower, upper, z and p.
        """
        chosen = select(self._quantities, names)
        places = selected_places(chosen)
        estimate = joined(self._quantities, self.params)[places]
        se = joined(self._quantities, self.se)[places]
        real = np.isin(scalar_owners(self._quantities)[places], self._real)
        z = np.divide(estimate, se, out=np.full(len(se), np.nan), where=real & (se > 0))
        p = [math.erfc(abs(score) / math.sqrt(2)) for score in z]
        lower, upper = self._wald(level, places)
        columns = {"estimate": estimate, "se": se, "lower": lower, "upper": upper, "z": z, "p": p}
        return pd.DataFrame(columns, selected_names(chosen))

    @placed
    def interval(self, name: str, level: float = 0.95, method: str = "wald") -> tuple[Any, Any]:
        """A confidence interval.

        Args:
            name: A quantity, or one row of the summary such as "beta[0]".
            level: The probability that it covers.
            method: "wald", or "profile" for the values that a likelihood-ratio test would keep.

        Returns:
            `(lower, upper)`, each of the quantity's shape.
        """
        places = find_places(self._quantities, name)
        if method == "wald":
            limits = np.array(self._wald(level, places))
        elif method == "profile":
            limits = profile_limits(self, places, require_level(level))
        else:
            raise ValueError(f'method must be "wald" or "profile", not {method!r}.')
        return limits[0][()], limits[1][()]

    @placed
    def profile(self, name: str, values: UserArray = None, *, level: float = 0.99) -> pd.DataFrame:
        """The profile likelihood of one scalar.

        Args:
            name: A scalar quantity, or one row of the summary.
            values: Where to evaluate it. By default, across its profile interval.
            level: The level of that interval.

        Returns:
            The columns `value`, `log_likelihood` (with the log prior, after `fit_map`) and
            `deviance`, twice the fall from the maximum.
        """
        return profile_curve(self, name, values, require_level(level))

    @placed
    def wald_test(self, names: str | Sequence[str], value: UserArray = 0.0) -> ChiSquaredTest:
        """Test that some quantities all have given values.

        Args:
            names: A quantity, a row of the summary, or a list of these.
            value: One number for all, or one for each scalar.

        Returns:
            The statistic, with its degrees of freedom and p-value.
        """
        return wald_test(self, names, value)

    @placed
    def draws(self, count: int = 1000, *, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws from Laplace's approximation: a normal on the unconstrained scale.

        Integrated effects are part of that normal. Their modes follow each draw of the other
        parameters linearly, and they vary about those modes as Laplace's approximation has it.

        Args:
            count: How many.
            seed: The same seed gives the same draws.

        Returns:
            An array (draw, ...) for each parameter and derived quantity.
        """
        return laplace_draws(self, count, seed)

    @placed
    def predict(
        self, table: Any = None, *, draws: int | None = None, seed: int = 0, **data: Any
    ) -> dict[str, np.ndarray]:
        """Observed terms, redrawn, and derived quantities, of shape (draw, ...).

        Parameters are held at their estimates. If a process was integrated out, or a discrete
        unknown summed out, though, all that was is drawn given the other estimates, as a Kalman
        filter would have it. Whatever the model computes across its rows, such as a mean, keeps its
        fitted value.

        Args:
            table: New rows, as a data frame or a dict of columns. By default, the fitted rows.
            draws: How many; by default 1,000.
            seed: The same seed gives the same draws.
            data: Any of the model's arguments. With no table, values of the fitted length alter the
                fitted rows. One for an observed term is what later terms use.

        Raises:
            DataError: If the new data lack something that the model needs.
            ModelError: If a row's prediction would depend on which other rows are asked for.
        """
        draws = DRAWS_OF_A_FIT if draws is None else require_count(draws, "draws")
        return predict(with_uncertain_states(self, draws, seed), table, draws, seed, data)

    def _wald(self, level: float, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = NormalDist().inv_cdf(0.5 + require_level(level) / 2)
        estimate = joined(self._quantities, self.params)[places]
        se = joined(self._quantities, self.se)[places]
        bounds = self._bounds[:, places]
        centre = link(estimate, *bounds)
        reach = z * se * np.where(se > 0, link_slope(estimate, *bounds), 0.0)
        return unlink(centre - reach, *bounds), unlink(centre + reach, *bounds)
