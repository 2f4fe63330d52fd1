"""Scores of how well a result predicts rows, usually ones that it was not fitted to.

Each is a function `score(result, X, y)`, and can be given to `pj.cross_validate` by name. Rows
count by their weights, if the result's model has `weights=` or `where=`.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from probjax.assess.folds import count_rows
from probjax.assess.means import unordered_classes
from probjax.assess.row_unknowns import (
    averaged,
    marginal_log_likelihoods,
    row_unknowns,
    with_shared_unknowns_drawn,
)
from probjax.assess.scored_rows import (
    as_objects,
    complete_rows,
    count_dropped,
    scored_rows,
    scored_table,
)
from probjax.distributions import Distribution, Normal
from probjax.distributions.categorical import Categorical, Numbered
from probjax.modeling.discrete import discrete_names
from probjax.modeling.identity import Fitted, is_fitted, structure_of
from probjax.modeling.model import Model
from probjax.modeling.prediction.effects import Source
from probjax.modeling.prediction.pointwise import (
    exact_rows_of,
    likelihood_terms,
    observed_terms,
    rows_of,
    scored_term,
    scored_terms,
)
from probjax.modeling.prediction.predict import expectation, rerun
from probjax.modeling.prediction.replay import Draw, Report
from probjax.runtime.arrays import (
    UserArray,
    as_finite,
    as_rows,
    column_names,
    has_columns,
    table_columns,
)
from probjax.runtime.errors import DataError, ShapeError, list_rows, list_some
from probjax.runtime.placement import placed
from probjax.runtime.problems import warn
from probjax.runtime.results import Predictions, Predictor

__all__ = ["accuracy", "cross_entropy", "log_density", "mse", "r_squared"]

_LARGEST_SHARE = 0.2  # Of one draw in the density of a row.


@placed
def mse(result: Any, X: UserArray, y: UserArray = None) -> float:
    """The mean squared error of the predicted means. Lower is better.

    A classifier's mean is that of its classes, so for classes 0 and 1 this is the Brier score.

    Args:
        result: A `Fit` or a `Posterior` with its model, a learner's result, or a trained network.
        X: The rows to predict. For a fit or a posterior, a table with the model's columns.
        y: The real response of each row. For a fit or a posterior, leave it out if `X` has it.

    Returns:
        The score, in the squared units of the response.

    Raises:
        DataError: If responses are missing, or do not match the predictions in shape.
        TypeError: If the classes are text, which has no mean.

    Examples:
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.2, 1.9, 3.4, 3.8, 5.3, 5.7]
        >>> fit = pj.learn.least_squares(X, y)
        >>> round(pj.scores.mse(fit, [[7], [8]], [7.4, 7.9]), 2)
        0.15
    """
    predicted, actual, weights = _means(result, X, y)
    return float(np.average((actual - predicted) ** 2, weights=weights))


@placed
def r_squared(result: Any, X: UserArray, y: UserArray = None) -> float:
    """The share of the responses' variance that the predicted means explain. Higher is better.

    It is 1 minus the ratio of the mean squared error to the variance of these rows' responses.

    Args:
        result: A `Fit` or a `Posterior` with its model, a learner's result, or a trained network.
        X: The rows to predict. For a fit or a posterior, a table with the model's columns.
        y: The real response of each row. For a fit or a posterior, leave it out if `X` has it.

    Returns:
        The score, which is at most 1. It is negative if these rows' own mean predicts them better.

    Raises:
        DataError: If responses are missing, or are all the same.

    Examples:
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.2, 1.9, 3.4, 3.8, 5.3, 5.7]
        >>> fit = pj.learn.least_squares(X, y)
        >>> round(pj.scores.r_squared(fit, X, y), 2)
        0.98
    """
    predicted, actual, weights = _means(result, X, y)
    spread = np.average((actual - np.average(actual, 0, weights)) ** 2, weights=weights)
    if not spread > 0:
        raise DataError("R² needs rows whose responses differ. With such small folds, use mse.")
    return float(1 - np.average((actual - predicted) ** 2, weights=weights) / spread)


@placed
def accuracy(result: Any, X: UserArray, y: UserArray = None) -> float:
    """The share of rows whose most probable class is the right one. Higher is better.

    Args:
        result: A `Fit` or a `Posterior` with its model, a learner's result, or a trained network.
        X: The rows to predict. For a fit or a posterior, a table with the model's columns.
        y: The real class of each row. For a fit or a posterior, leave it out if `X` has it.

    Returns:
        The score, from 0 to 1.

    Raises:
        DataError: If classes are missing, or are text where the fitted ones were numbers.
        TypeError: If the result predicts amounts, not classes.

    Examples:
        >>> fit = pj.learn.logistic([[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1])
        >>> pj.scores.accuracy(fit, [[0], [2], [5], [7]], [0, 1, 1, 1])
        0.75
    """
    if is_fitted(result):

        def report(draw: Draw, name: str) -> Any:
            return _class_probabilities(draw.distribution(name))

        with scored_rows(result, X, y) as table:
            name = scored_term(result)
            rows = exact_rows_of(result, name, table, "accuracy")
            predicted = _mean_over_draws(result, report, name, table).argmax(axis=-1)
        if isinstance(own := structure_of(result).slots.observations[name].distribution, Numbered):
            predicted = np.array(own.numbers)[predicted]
        return float(np.average(predicted == rows.value, weights=rows.weights))
    result, X, declared = _learner(result, X)
    predicted = result.classify(X) if declared.classifies else result.predict(X)
    if isinstance(predicted, Distribution):
        predicted = np.argmax(np.asarray(_class_probabilities(predicted)), axis=-1)
        if labels := _code_labels(result, declared):
            predicted = np.array(labels, object)[predicted]
    predicted = np.asarray(predicted)
    if predicted.dtype.kind == "f" and np.any(predicted % 1) and not declared.classes:
        raise TypeError(f"A {type(result).__name__} predicts amounts, not classes. Use mse.")
    predicted, actual = _paired(predicted.astype(object), _labels(y))
    if len({any(isinstance(x, str) for x in set(side.flat)) for side in (predicted, actual)}) > 1:
        raise DataError(
            f"The predictions are labels such as {predicted.flat[0]!r}, but y has "
            f"{actual.flat[0]!r}. Give y in the form that the learner was fitted to."
        )
    _warn_if_unseen(actual, declared.classes or declared.labels)
    return float(np.mean(predicted == actual))


def cross_entropy(result: Any, X: UserArray, y: UserArray = None) -> float:
    """Minus the mean log probability of the right class: the log loss. Lower is better.

    It is minus `log_density`, so it serves any result that has that score.

    Args:
        result: A `Fit` or a `Posterior` with its model, a learner's result, or a trained network.
        X: The rows to predict. For a fit or a posterior, a table with the model's columns.
        y: The real class of each row. For a fit or a posterior, leave it out if `X` has it.

    Returns:
        The score, in natural logarithms. It is infinite if a row's class has no probability.

    Raises:
        DataError: If classes are missing.
        TypeError: If the result predicts no distribution.

    Examples:
        >>> fit = pj.learn.logistic([[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1])
        >>> round(pj.scores.cross_entropy(fit, [[3.5]], [1]), 3)  # Minus the log of 1/2.
        0.693
    """
    return -log_density(result, X, y)


def _warn_of_rare_values(result: Any, logs: np.ndarray) -> None:
    """A discrete unknown of a new group is drawn from its prior, and few draws may suit a row."""
    if not discrete_names(structure_of(result).target) or len(logs) == 1:
        return
    with np.errstate(invalid="ignore"):
        is_rare = ~(special.softmax(logs, axis=0).max(axis=0) < _LARGEST_SHARE)
    if is_rare.any():
        warn(
            f"The log density of {np.count_nonzero(is_rare)} of the rows rests on a few draws, so "
            "it is noisy, and may be -inf. They need values of the unknowns that are seldom drawn."
        )


@placed
def log_density(result: Any, X: UserArray, y: UserArray = None) -> float:
    """The mean log predictive density of a row, or its log probability. Higher is better.

    For a posterior, each row's density is averaged over the draws before its log is taken. A
    density estimate, such as a Gaussian mixture, is scored on `X` alone.

    Args:
        result: A `Fit` or a `Posterior` with its model, a learner's result, or a trained network.
        X: The rows to predict. For a fit or a posterior, a table with the model's columns.
        y: The real response of each row. For a fit or a posterior, leave it out if `X` has it.

    Returns:
        The score, in natural logarithms.

    Raises:
        DataError: If responses are missing.
        TypeError: If the result predicts no distribution.

    Warns:
        InferenceWarning: If a row's density rests on a few draws of a discrete unknown.

    Examples:
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.2, 1.9, 3.4, 3.8, 5.3, 5.7]
        >>> fit = pj.learn.least_squares(X, y)
        >>> round(pj.scores.log_density(fit, [[7], [8]], [7.4, 7.9]), 1)
        -0.5
    """
    if is_fitted(result):
        with scored_rows(result, X, y) as table:
            names = scored_terms(result, likelihood_terms(result, None))
            terms = marginal_log_likelihoods(with_shared_unknowns_drawn(result), names, table)
            rows = rows_of(result, names, table)
        weights = np.concatenate([rows[name].frequencies for name in names])
        each = np.concatenate([terms[name] for name in names], axis=1)[:, weights > 0]
        weights = weights[weights > 0]
        densities = special.logsumexp(each / weights, axis=0) - np.log(len(each))
        _warn_of_rare_values(result, each / weights)
        return float(np.average(densities, weights=weights))
    result, X, declared = _learner(result, X)
    if declared.is_density:
        if y is not None:
            _warn_of_reading(result, "log_density(X) for the density of X alone, and ignores y")
        return float(np.mean(result.log_density(X)))
    if declared.classes:
        probabilities = np.asarray(result.probabilities(X))
        actual = _paired(probabilities[:, 0], _labels(y))[1]
        _warn_if_unseen(actual, declared.classes)
        place = _places(actual, declared.classes)
        chosen = np.where(place < 0, 0.0, probabilities[np.arange(len(place)), place])
        with np.errstate(divide="ignore"):
            return float(np.mean(np.log(chosen)))
    predicted = result.predict(X)
    if declared.sigma is not None and not isinstance(predicted, Distribution):
        _warn_of_reading(result, "sigma for the sd of normal errors about the predictions")
        predicted = Normal(predicted, declared.sigma)
    if not isinstance(predicted, Distribution):
        raise TypeError(f"A {type(result).__name__} predicts no distribution. Score it by mse.")
    if labels := _code_labels(result, declared):
        _warn_if_unseen(_labels(y), labels)
        y = _places(_labels(y), labels)
    shape = (*predicted.batch_shape, *predicted.event_shape)
    actual = _paired(np.broadcast_to(0.0, shape), _numbers(declared, y))[1]
    return float(np.sum(predicted.log_prob(actual)) / len(actual))


@placed
def _weights_of(
    score: Callable[..., Any], result: Any, X: UserArray, y: UserArray
) -> np.ndarray | None:
    """The weights with which a score averages over these rows; None if the result has none."""
    if not is_fitted(result) or result.model is None:
        return None
    terms = structure_of(result).slots.observations.values()
    dropped = count_dropped(complete_rows(result, table_columns(X))[1]) if has_columns(X) else 0
    is_unweighted = all(term.where is None and term.weights is None for term in terms)
    if is_unweighted or dropped == count_rows(X):
        return np.repeat([1.0, 0.0], [count_rows(X) - dropped, dropped]) if dropped else None
    table, kept = complete_rows(result, scored_table(result, X, y))
    is_density = score in (log_density, cross_entropy)
    names = likelihood_terms(result, None) if is_density else observed_terms(result)
    found = rows_of(result, scored_terms(result, names), table).values()
    by_entry = score in (mse, r_squared, accuracy)
    weights = [np.ravel(x.weights if by_entry else x.frequencies) for x in found]
    return np.concatenate([*weights, np.zeros(count_dropped(kept))])


def _learner(result: Any, X: UserArray) -> tuple[Any, UserArray, Predictions]:
    """What predicts, its rows, and what it says of its predictions."""
    while isinstance(result, Predictor):
        chosen, X = result._scored_as(X)
        if chosen is result:
            break
        result = chosen
    methods = ("predict", "probabilities", "log_density")
    if isinstance(result, Model) or not any(hasattr(result, name) for name in methods):
        raise TypeError(
            f"A score takes a fitted result, then X and y, but got a {type(result).__name__}. Fit "
            "a model first, with pj.fit_mle or pj.sample. A learner must return its result."
        )
    return result, X, result._predictions() if isinstance(result, Predictor) else _of_own(result)


def _of_own(result: object) -> Predictions:
    """A user's own result declares itself by the attributes that the manual lists."""
    classes = getattr(result, "classes", None) if hasattr(result, "probabilities") else None
    labels = getattr(result, "labels", None)
    return Predictions(
        classes=() if classes is None else tuple(classes),
        sigma=getattr(result, "sigma", None),
        is_density=hasattr(result, "log_density"),
        classifies=getattr(result, "likelihood", None) in ("categorical", "bernoulli")
        and hasattr(result, "classify"),
        labels=tuple(labels) if isinstance(labels, Iterable) else (),
    )


def _warn_of_reading(result: object, reading: str) -> None:
    """Say how an attribute of a user's own result is read, since it may mean something else."""
    if not isinstance(result, Predictor):
        warn(
            f"The score takes {type(result).__name__}.{reading}. To say otherwise, or to be rid of "
            "this warning, give score= a function (result, X, y) of your own."
        )


def _code_labels(result: object, declared: Predictions) -> tuple[Any, ...]:
    """What the classes 0, 1, 2, ... of a predicted distribution stand for, if not themselves."""
    if declared.labels:
        _warn_of_reading(result, "labels for the labels of the predicted classes 0, 1, 2 and so on")
    return declared.labels


def _places(labels: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
    """The place of each label among the classes, or -1."""
    return pd.Index(list(classes), dtype=object).get_indexer(labels.ravel()).reshape(labels.shape)


def _warn_if_unseen(labels: np.ndarray, classes: tuple[Any, ...]) -> None:
    if classes and np.all(_places(labels, classes) < 0):
        warn(
            f"No value of y, such as {labels.flat[0]!r}, is among the fitted classes "
            f"({list_some(map(repr, classes))}). Give y in the form that the learner was fitted to."
        )


def _as_amounts(classes: tuple[Any, ...]) -> np.ndarray:
    if any(isinstance(label, str) for label in classes):
        raise TypeError("Text labels have no mean. Score them by accuracy or cross_entropy.")
    return np.array(classes, float)


def _means(result: Any, X: UserArray, y: UserArray) -> tuple[np.ndarray, np.ndarray, Any]:
    if is_fitted(result):
        with scored_rows(result, X, y) as table:
            name = scored_term(result)
            _as_amounts(unordered_classes(structure_of(result), name))  # Text has no mean.
            rows: Any = exact_rows_of(result, name, table, "A squared error")
            predicted = _mean_over_draws(result, expectation, name, table)
        kept = rows.weights > 0
        return predicted[kept], rows.value[kept], rows.weights[kept]
    result, X, declared = _learner(result, X)
    if classes := declared.classes:
        predicted = result.probabilities(X) @ _as_amounts(classes)
    elif isinstance(predicted := result.predict(X), Distribution):
        if labels := _code_labels(result, declared):  # Its distribution is one of their codes.
            predicted = np.asarray(_class_probabilities(predicted), float) @ _as_amounts(labels)
        else:
            predicted = predicted.mean  # type: ignore[attr-defined]
    if declared.classes or declared.labels:
        y = _labels(y)  # Categories that are numbers count as those numbers.
    return *_paired(np.asarray(predicted, float), _numbers(declared, y)), None


def _mean_over_draws(result: Fitted, report: Report, name: str, table: UserArray) -> np.ndarray:
    own = row_unknowns(structure_of(result), name)

    def exact(draw: Draw, name: str) -> Any:
        return averaged(draw, own, lambda given: report(given, name))

    sources = dict.fromkeys(own, Source())
    found = rerun(with_shared_unknowns_drawn(result), exact, [name], table, effects=sources)
    return found[name].mean(axis=0)


def _class_probabilities(distribution: Any) -> Any:
    if isinstance(distribution, Categorical):
        return distribution.p
    support = distribution.support
    if not support.discrete or support.event_ndim or not np.isscalar(distribution.support.high):
        raise TypeError(f"accuracy needs classes, which {type(distribution).__name__} has not.")
    return jnp.stack([jnp.exp(distribution.log_prob(k)) for k in range(int(support.high) + 1)], -1)


def _numbers(declared: Predictions, y: UserArray) -> np.ndarray:
    """The responses. Several of a network's are matched by name, if y has names that it knows."""
    _labels(y)
    fitted = declared.responses
    if len(fitted) > 1 and not set(fitted).isdisjoint(column_names(y) or ()):
        return np.asarray(as_rows(y, "y", fitted), float)
    return np.asarray(as_finite(y, "y"), float)


def _labels(y: UserArray) -> np.ndarray:
    if y is None:
        raise DataError("This score needs the responses, y.")
    labels = as_objects(y)
    if (missing := pd.isna(labels)).any():
        raise DataError(f"y is missing in {list_rows(missing)}. Drop those rows.")
    return labels


def _paired(predicted: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two in one shape: (n, 1) against (n,) would broadcast to every pair of rows."""
    if np.squeeze(predicted).shape != np.squeeze(actual).shape:
        raise ShapeError(f"The predictions have shape {predicted.shape}, but y {actual.shape}.")
    return predicted, actual.reshape(predicted.shape)
