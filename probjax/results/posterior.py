"""The result of sampling."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from probjax.modeling.layout import Names, scalar_names, select, selected_names, selected_places
from probjax.modeling.prediction.predict import predict, replicate
from probjax.modeling.record import ModelRecord
from probjax.results.arviz import to_arviz
from probjax.results.diagnostics import Mixing, mcse
from probjax.results.record import PosteriorRecord
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import ModelError, require_level, suggest
from probjax.runtime.placement import placed
from probjax.runtime.saving import Content

# A deep tree wastes time, an interrupted run is short, and a prior may be ill chosen. None of these
# makes the draws wrong for the model.
_HARMLESS = ("tree_depth", "interrupted", "checkpoint", "prior_conflict")
_DIAGNOSTICS = Mixing._fields  # Also their keys in a saved file.
_NUMBERS_A_BATCH = 2**20
_COLUMNS = ["mean", "sd", "lower", "upper", "mcse", *_DIAGNOSTICS]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(PosteriorRecord):
    """Draws from a posterior, as `pj.sample` and `pj.approximate` return them.

    `post[name]` is the array of a parameter's or a derived quantity's draws, and iterating gives
    those names. Printing it shows the summary and any problems.

    `stats` has the sampler's own figures for each stored draw. With `thin`, the counts and flags
    cover all the draws since the last one that was stored, and `acceptance` is their mean.

    | Key of `stats` | Meaning |
    |---|---|
    | `log_density` | The unnormalised log posterior on the unconstrained scale (Stan's `lp__`) |
    | `energy` | The Hamiltonian, in the sampler's coordinates |
    | `step_size` | The step size, in the coordinates that the metric has whitened |
    | `acceptance` | The mean acceptance probability. A split step counts as rejected |
    | `steps` | How many times the density was evaluated |
    | `divergent` | Whether the trajectory diverged |
    | `cut_short` | Whether it reached its greatest length: for NUTS, that of `max_depth` |
    | `refined` | How many of its steps were split into shorter ones |

    `info` says how the sampler ran.

    | Key of `info` | Meaning |
    |---|---|
    | `device`, `execution` | Where the chains ran, and whether on threads or vectorized |
    | `method`, `seed`, `thin` | These arguments of `pj.sample`, with `method` as text |
    | `warmup` | How many warm-up draws each chain made |
    | `metric` | The form that warm-up chose: `"diagonal"`, `"low rank"` or `"dense"` |
    | `superchains` | How many groups of chains nested R-hat compared; `None` for plain R-hat |
    | `modes` | If there are separate modes, a dict for each: its `share`, `chains` and `start` |
    | `rescued_chains` | The chains that warm-up moved out of regions of negligible probability |
    | `abandoned_share` | An upper bound on the probability of such a region; `None` with none |
    | `collapsed` | The Gaussian effects that were integrated out, and drawn afterwards |
    | `standardized` | The Gaussian effects that were sampled in standardised coordinates |
    | `not_standardized` | The effects for which either was tried and given up |
    | `centering` | Each hierarchical prior's weights, from 0 (non-centred) to 1 (centred) |
    | `merged_rows`, `reduced_rows` | For each likelihood that was shortened, the rows left |
    | `summed`, `gibbs` | Any discrete unknowns: those summed out, and those given Gibbs steps |
    | `imputed` | With `missing="impute"`, how many values each term imputed |
    | `time_units` | With processes over dates, the unit of time that each one used |
    | `classes`, `dropped_rows` | With a formula, its response's classes and the rows left out |
    | `local_rows` | With `local_rows=`, how many rows of each term each process held |
    | `responses`, `common_labels` | With that too, a digest of the data and the merged labels |

    The result of `pj.approximate` has one chain, and its own keys in `stats` and `info`.

    Attributes:
        draws: For each stored quantity, a read-only NumPy array of shape (chain, draw, ...).
        stats: For each key in the first table, a read-only array of shape (chain, draw).
        problems: A `Problem` for each check that failed. It is empty if all passed.
        gradient_count: How many times the density was evaluated, over all the chains and with
            warm-up. Except under Metropolis, each evaluation includes the gradient.
        info: The keys of the second table.
        model: The model that was sampled; `None` after `pj.load` without one.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> post = pj.sample(model)
        >>> list(post), post["coef"].shape, post["coef[x]"].shape
        (['coef', 'sigma'], (4, 1000, 2), (4, 1000))
        >>> print(post.summary(names="coef[x]")["mean"].round(1).to_dict())
        {'coef[x]': 1.0}
        >>> lower, upper = post.interval("sigma", 0.9)
        >>> post.predict(x=[9, 10])["y"].shape
        (4000, 2)
    """

    kind = "posterior"

    def __getitem__(self, name: str) -> np.ndarray:
        """The draws of a quantity, or of one of its scalars.

        Args:
            name: A quantity, such as `"u"`, or a row of the summary, such as `"u[Anoka]"`.

        Returns:
            A read-only array of shape (chain, draw, ...), or (chain, draw) for a row.

        Raises:
            KeyError: If nothing of that name was stored.
        """
        if not isinstance(name, Hashable):
            raise TypeError(f"Take one name at a time, not {name!r}. to_frame() has them all.")
        if name in self.draws:
            return self.draws[name]
        try:
            (selection,) = select(self._quantities, [name])
        except ModelError:
            hint = suggest(name, [*self.draws, *scalar_names(self._quantities)])
            raise KeyError(f"There are no draws of {name!r}. {hint}") from None
        return selection.take(self.draws)

    def __iter__(self) -> Iterator[str]:
        """The names of the stored quantities.

        Returns:
            An iterator over them, in the model's order.
        """
        return iter(self.draws)

    @property
    def device(self) -> str:
        """Where the chains ran, such as `"cpu:0"`."""
        return self.info["device"]

    @property
    def converged(self) -> bool:
        """Whether the draws passed every check that bears on their being right.

        The problems `tree_depth`, `interrupted`, `checkpoint` and `prior_conflict` leave it true.
        """
        return all(problem.kind in _HARMLESS for problem in self.problems)

    def interval(
        self, name: str, level: float = 0.95, method: str = "equal_tailed"
    ) -> tuple[np.ndarray, np.ndarray]:
        """A credible interval for each scalar of a quantity, from the draws of all the chains.

        Args:
            name: A quantity, such as `"u"`, or a row of the summary, such as `"u[Anoka]"`.
            level: The posterior probability that the interval holds, between 0 and 1.
            method: `"equal_tailed"` leaves the same probability on each side. `"hdi"` gives the
                shortest interval, which for one mode is the highest-density one.

        Returns:
            `(lower, upper)`: two arrays of the quantity's shape, or two numbers for a scalar.

        Raises:
            KeyError: If nothing of that name was stored.
            ValueError: If `level` is out of range, or `method` is unknown.
        """
        level, known = require_level(level), {"equal_tailed": _equal_tailed, "hdi": _shortest}
        if method not in known:
            raise ValueError(f"There is no interval {method!r}. {suggest(method, known)}")
        lower, upper = _in_batches(lambda x: known[method](_sorted(x), level), self[name])
        return lower, upper

    def summary(self, level: float = 0.95, *, names: Names = None) -> pd.DataFrame:
        """A table of each scalar's posterior mean, standard deviation, interval and diagnostics.

        Args:
            level: The posterior probability that each equal-tailed interval holds.
            names: A quantity, a row such as `"u[Anoka]"`, or a list of these. By default, all.

        Returns:
            A data frame with a row for each scalar, in the order asked. Its columns are `mean`,
            `sd`, the interval's `lower` and `upper` ends, `mcse` (the mean's Monte Carlo standard
            error), `ess_bulk`, `ess_tail` and `r_hat`.

        Raises:
            ModelError: If `names` has one that was not stored.
            ValueError: If `level` is not between 0 and 1.
        """
        level = require_level(level)
        chosen = select(self._quantities, names)

        def describe(x: np.ndarray) -> list[np.ndarray]:
            sd = x.std((1, 2), ddof=1) if x[0].size > 1 else np.full(len(x), np.nan)
            error = mcse(np.moveaxis(x, 0, -1))
            return [x.mean((1, 2)), sd, *_equal_tailed(_sorted(x), level), error]

        if not (rows := selected_names(chosen)):
            return pd.DataFrame(columns=_COLUMNS, dtype=float)
        arrays = (selection.take(self.draws) for selection in chosen)
        parts = [_in_batches(describe, x) for x in arrays if x.size]
        figures = np.hstack([part.reshape(len(part), -1) for part in parts])
        table = np.vstack([figures, self._mixing[:, selected_places(chosen)]])
        return pd.DataFrame(table.T, rows, _COLUMNS)

    def to_frame(self) -> pd.DataFrame:
        """The draws as a pandas data frame.

        Returns:
            A copy with a row for each draw, indexed by `chain` and `draw` (both from 0), and a
            column for each scalar, named as in the summary.
        """
        chains, draws = self.stats["steps"].shape
        index = pd.MultiIndex.from_product([range(chains), range(draws)], names=["chain", "draw"])
        blocks = []  # One for each quantity, so that each keeps its type.
        for quantity in self._quantities:
            values = self.draws[quantity.name].reshape(len(index), quantity.size)
            blocks.append(pd.DataFrame(values, index, quantity.scalar_names(), copy=True))
        return pd.concat(blocks, axis=1)

    @placed
    def predict(
        self,
        table: pd.DataFrame | Mapping[str, UserArray] | None = None,
        *,
        draws: int | None = None,
        seed: int = 0,
        **data: UserArray,
    ) -> dict[str, np.ndarray]:
        """Draw from the posterior predictive distribution, for the fitted rows or for new ones.

        Whatever the model computes across its rows, such as a predictor's mean, keeps its fitted
        value. So the prediction for a row does not depend on which other rows are asked for.

        Args:
            table: New rows, as a data frame or a dict of columns. By default, the fitted rows.
            draws: How many draws to make. By default, one for each posterior draw.
            seed: The same seed gives the same draws.
            **data: Any of the model's arguments, by name. With no `table`, values of the fitted
                length alter the fitted rows. Later terms use a value given for an observed term.

        Returns:
            For each observed term and each derived quantity, an array of shape (draw, ...) in
            which the chains are pooled.

        Raises:
            DataError: If the new data lack something that the model needs.
            ModelError: If a row's prediction would depend on which other rows are asked for.
        """
        return predict(self, table, draws, seed, data)

    @placed
    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        predictions: bool = False,
        shared_dims: bool = True,
        log_prior: bool = False,
    ) -> Any:
        """Export the draws, the sampler's statistics and the observed data to ArviZ.

        Args:
            log_likelihood: Whether to add each row's log likelihood, which ArviZ's LOO needs.
            predictions: Whether to add a draw of each observed term for each posterior draw.
            shared_dims: Whether each `Groups`, and each set of rows, is one dimension. If not,
                every axis has its own: `a_dim_0`, `a_dim_1` and so on.
            log_prior: Whether to add each prior's log density. ArviZ's `psense` needs that for the
                sensitivity to the priors, and `log_likelihood` for that to the data.

        Returns:
            An `xarray.DataTree` with ArviZ 1, and an `arviz.InferenceData` with earlier versions.

        Raises:
            ImportError: If ArviZ is not installed.
            ModelError: If `log_likelihood` or `log_prior` needs draws that `keep=` left out, or if
                `log_prior` is asked for and every prior is flat.
        """
        draw = (lambda: replicate(self)) if predictions else None
        return to_arviz(self, log_likelihood, draw, shared_dims, log_prior)

    def _to_content(self) -> Content:
        content = super()._to_content()
        content["diagnostics"] = dict(zip(_DIAGNOSTICS, content.pop("mixing"), strict=True))
        return content

    def _place_text(self) -> str:
        return self._place_in({"info": self.info})

    @classmethod
    def _place_in(cls, content: Content) -> str:
        return content["info"].get("device", "cpu:0")  # Draws made elsewhere name none.

    @classmethod
    def _from_content(cls, content: Content, model: ModelRecord | None) -> Self:
        content = dict(content)
        diagnostics = content.pop("diagnostics")
        content["mixing"] = np.stack([diagnostics[name] for name in _DIAGNOSTICS])
        return super()._from_content(content, model)


def _in_batches(statistics: Callable[[np.ndarray], Any], draws: np.ndarray) -> np.ndarray:
    """Stacked statistics of each scalar. Only a batch, (scalar, chain, draw), is ever copied."""
    chains, length, *shape = draws.shape
    columns = np.moveaxis(draws.reshape(chains, length, -1), -1, 0)
    batches = np.array_split(columns, min(len(columns), columns.size // _NUMBERS_A_BATCH) or 1)
    with np.errstate(all="ignore"):
        found = np.hstack([statistics(np.ascontiguousarray(x, float)) for x in batches])
    return found.reshape(len(found), *shape)


def _sorted(x: np.ndarray) -> np.ndarray:
    return np.sort(x.reshape(len(x), x.shape[1] * x.shape[2]))


def _equal_tailed(ordered: np.ndarray, level: float) -> np.ndarray:
    return np.quantile(ordered, [(1 - level) / 2, (1 + level) / 2], axis=1)


def _shortest(ordered: np.ndarray, level: float) -> np.ndarray:
    count, rows = ordered.shape[1], np.arange(len(ordered))
    width = int(level * count)
    lengths = ordered[:, width:] - ordered[:, : count - width]
    first = np.argmin(lengths, axis=1)
    last = first + width
    lower, upper = ordered[rows, first], ordered[rows, last]
    return np.array([lower, upper])
