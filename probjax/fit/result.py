"""What a fit returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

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
    """The result of `pj.fit_mle` or `pj.fit_map`: estimates with their standard errors.

    Printing a fit shows its summary and any problems. A *free* parameter is one that the search
    estimated, so it is neither fixed nor integrated out. Wherever a method takes a name, it also
    takes the label of one row of the summary, such as `"beta[0]"`.

    Attributes:
        params: The estimate of each parameter and derived quantity, by name, in its own shape and
            on the scale of the model. A scalar is a NumPy float. An integrated effect has its
            conditional mode, and a discrete unknown its most probable value.
        se: The standard errors, with the same names and shapes. One is NaN if a problem affects it.
        log_likelihood: The log likelihood at the estimate, with its constants. It is the marginal
            one if anything is integrated or summed out, and the restricted one under `reml=True`.
        converged: Whether the estimates are an optimum that the data determine. It can be true
            when there are problems, such as an estimate on a boundary.
        problems: A `Problem` for each reason to distrust an estimate or an error. Usually empty.
        free: The names of the free parameters.
        parameter_count: The number of free scalars, less any constraints on them. A simplex of
            three entries counts as two.
        observation_count: The number of observed values, times their weights. It is NaN if the
            model gives its log likelihood only as a total.
        settings: The options that the fit was made with, as a dict. See `Settings`.
        info: Figures from the fit's checks, and notes on how the data were read, as a dict. See
            `Info`.
        model: The model that was fitted, or None if the fit was loaded from a file without one.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> fit = pj.fit_mle(model)
        >>> print(fit.params["coef"].round(3), fit.converged, round(fit.aic, 2))
        [0.139 0.986] True 7.23
        >>> print(np.round(fit.interval("coef[x]"), 2))
        [0.91 1.06]
        >>> fit.predict({"x": [9, 10]})["y"].shape
        (1000, 2)
    """

    kind = "fit"

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the free parameters, labelled like the rows of `summary`.

        It is on the scale of the model. A parameter with no standard error has NaN in its row and
        column.

        Raises:
            ModelError: If there are more than 3,000 free parameters.
        """
        if self._covariance is None:
            raise ModelError(f"No covariance is formed for more than {MOST_DENSE:,} parameters.")
        names = scalar_names(q for q in self._quantities if q.name in self.free)
        return pd.DataFrame(self._covariance, names, names, copy=True)

    @property
    def device(self) -> str:
        """Where the fit ran, such as `"cpu:0"`."""
        return self.settings["device"]

    @property
    def aic(self) -> float:
        """Akaike's information criterion, 2k - 2 `log_likelihood`. Lower is better.

        k is `parameter_count`, plus the coefficients under `reml=True`. Compare only fits to the
        same data; nothing checks that here.
        """
        return 2 * self._estimated_count - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, k log n - 2 `log_likelihood`. Lower is better.

        k is as for `aic`, and n is `observation_count`.
        """
        return math.log(self.observation_count) * self._estimated_count - 2 * self.log_likelihood

    @property
    def _estimated_count(self) -> int:
        """As in lme4, the coefficients count under `reml=True` too."""
        restricted = self.settings.get("reml", ())
        return self.parameter_count + sum(q.size for q in self._quantities if q.name in restricted)

    def summary(self, level: float = 0.95, *, names: Names = None) -> pd.DataFrame:
        """Tabulate the estimates, with their standard errors, Wald intervals and tests.

        The interval of a bounded parameter is formed on the log or logit scale, so it stays within
        the bounds. `z` and `p` are the two-sided Wald test that the value is 0. They are NaN for
        bounded parameters and for derived quantities.

        Args:
            level: The confidence level of the intervals, between 0 and 1.
            names: A quantity, a row such as `"u[Anoka]"`, or a list of these. By default, all.

        Returns:
            A data frame with a row for each scalar, in the order asked, and the columns `estimate`,
            `se`, `lower`, `upper`, `z` and `p`.

        Raises:
            ModelError: If a name is unknown.
            ValueError: If `level` is not between 0 and 1.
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
    def interval(
        self, name: str, level: float = 0.95, method: str = "wald"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give a confidence interval for a parameter or a derived quantity.

        A profile interval holds the values that a likelihood-ratio test would not reject. It takes
        many refits, but is more accurate than Wald's in small samples, and exists for an estimate
        on a boundary. On a side where no value is rejected, its limit is the quantity's bound,
        which may be infinite.

        Args:
            name: A quantity, or one row of the summary such as `"beta[0]"`.
            level: The confidence level, between 0 and 1.
            method: `"wald"` for the interval of `summary`, or `"profile"`.

        Returns:
            `(lower, upper)`, each of the quantity's shape.

        Raises:
            ModelError: If the name is unknown. For a profile, also if the fit has no model or no
                optimum, or the quantity is integrated or summed out.
            ValueError: If `level` or `method` is not one of those allowed.

        Warns:
            InferenceWarning: If a profile finds a better optimum, fails to converge (that limit is
                then NaN), or ignores the fit's clusters.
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
        """Compute the profile likelihood of one scalar.

        At each value the scalar is held fixed, and all other free parameters are estimated again.

        Args:
            name: A scalar quantity, or one row of the summary such as `"beta[0]"`.
            values: A vector of values to hold it at. By default, 41 across its profile interval.
            level: The confidence level of that default interval.

        Returns:
            A data frame with a row for each value, and the columns `value`, `log_likelihood` and
            `deviance`, which is twice the fall from the maximum. After `fit_map` both include the
            log prior. They are NaN where a refit did not converge.

        Raises:
            ModelError: If the name is unknown, the fit has no model or no optimum, or the quantity
                is integrated or summed out.
            ValueError: If the quantity is not a scalar, or `values` has missing entries.

        Warns:
            InferenceWarning: As for a profile `interval`.
        """
        return profile_curve(self, name, values, require_level(level))

    @placed
    def wald_test(self, names: str | Sequence[str], value: UserArray = 0.0) -> ChiSquaredTest:
        """Test whether some quantities all equal given values, by Wald's statistic.

        It uses the fit's own covariance, so after a sandwich fit it is a robust test. It also
        serves for the coefficients of a REML fit. Quantities that are tied together, such as
        effects that sum to 0, have fewer degrees of freedom than entries.

        Args:
            names: A quantity, a row of the summary such as `"beta[0]"`, or a list of these.
            value: The hypothesised values: one number for all, or one for each scalar.

        Returns:
            A `ChiSquaredTest`: the `statistic`, its degrees of freedom `df`, and the `p_value`.

        Raises:
            ModelError: If a name is unknown or has no standard error. For a test of several
                scalars, also if one is a group effect or a process, the fit has no model, the
                hypothesis is impossible, or a sandwich has no more clusters than there are scalars.
            ValueError: If `value` has the wrong length.

        Warns:
            InferenceWarning: If a sandwich has too few clusters for the p-value to be accurate.

        Examples:
            >>> y = [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]
            >>> model = pj.formula("y ~ x", {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": y})
            >>> test = pj.fit_mle(model).wald_test("coef", [0, 1])
            >>> print(test.df, round(test.p_value, 2))
            2 0.68
        """
        return wald_test(self, names, value)

    @placed
    def draws(self, count: int = 1000, *, seed: int = 0) -> dict[str, np.ndarray]:
        """Draw from the normal approximation at the estimate (Laplace's approximation).

        The draws are normal on the unconstrained scale, so each lies within its bounds. Integrated
        effects are drawn too: their modes move linearly with each draw of the free parameters, and
        they are normal about those modes. Discrete unknowns are drawn given all the rest.

        Args:
            count: The number of draws.
            seed: The same seed gives the same draws.

        Returns:
            A dict with an array of shape (count, ...) for each parameter and derived quantity.

        Raises:
            ModelError: If the fit has no model, or a free parameter has no standard error.
        """
        return laplace_draws(self, count, seed)

    @placed
    def predict(
        self, table: UserArray = None, *, draws: int | None = None, seed: int = 0, **data: UserArray
    ) -> dict[str, np.ndarray]:
        """Simulate responses from the fitted model, for the fitted rows or for new ones.

        The parameters are held at their estimates, and the effects of fitted groups at their
        modes. The draws leave out the uncertainty of both, so intervals are too narrow for a group
        with few rows. Predictions from `pj.sample` or `pj.approximate` include it.

        There is one exception. If the fit integrated out a process or summed out a discrete
        unknown, then everything that it integrated or summed out, group effects included, is drawn
        given the other estimates, as in a Kalman filter.

        Whatever the model computes across its rows, such as the mean of a predictor, keeps its
        fitted value.

        Args:
            table: New rows, as a data frame or a dict of columns. By default, the fitted rows.
            draws: The number of draws. None means 1,000.
            seed: The same seed gives the same draws.
            **data: New values for any of the model's arguments. With no table, values of the fitted
                length alter the fitted rows. A value for an observed term is what later terms use.

        Returns:
            A dict with an array of shape (draws, ...) for each observed term and derived quantity.

        Raises:
            DataError: If the new data lack something that the model needs.
            ModelError: If the fit has no model, or if a row's prediction would depend on which
                other rows are asked for.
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
