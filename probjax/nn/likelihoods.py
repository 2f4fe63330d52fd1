"""From a network's outputs to a distribution, and from users' responses to its values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jax import Array

from probjax.distributions import Bernoulli, Categorical, Distribution, Normal
from probjax.modeling.data import bind
from probjax.modeling.groups import Groups
from probjax.modeling.networks import Network
from probjax.modeling.terms import Observation
from probjax.nn.activations import name_of
from probjax.nn.layers import Activation
from probjax.nn.networks import Sequential
from probjax.nn.rows import as_batch
from probjax.runtime.arrays import (
    ColumnNames,
    UserArray,
    as_series,
    has_columns,
    table_columns,
    unmasked,
)
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_rows, list_some, suggest
from probjax.runtime.problems import warn

NAMES = ("categorical", "bernoulli", "normal")

Likelihood = str | Callable[[Any], Distribution]
Labels = tuple[Any, ...] | None


def require_likelihood(likelihood: Any) -> Likelihood:
    """The argument, if it is a function or one of `NAMES`."""
    name = str(likelihood).strip().lower()
    if not (callable(likelihood) or name in NAMES):
        raise ValueError(f"likelihood={likelihood!r} is unknown. {suggest(name, NAMES)}")
    return likelihood if callable(likelihood) else name


def distribution(likelihood: Likelihood, outputs: Any, scalar: bool, scale: Any = 1.0) -> Any:
    """The distribution of the responses, which are one number a row if `scalar`."""
    if callable(likelihood):
        if not isinstance(result := likelihood(outputs), Distribution):
            raise ModelError(
                "likelihood must return a probjax distribution, such as "
                f"pj.Poisson(log_rate=outputs[:, 0]), not {type(result).__name__}."
            )
        return result
    if likelihood == "categorical":
        return Categorical(logits=outputs)
    outputs = outputs[:, 0] if scalar and outputs.shape[1:] == (1,) else outputs
    return Bernoulli(logits=outputs) if likelihood == "bernoulli" else Normal(outputs, scale)


def row_losses(likelihood: Likelihood, outputs: Array, y: Array) -> Array:
    """Minus the log density of each row, in the network's precision."""
    y = y if likelihood == "categorical" else y.astype(outputs.dtype) if y.dtype.kind == "f" else y
    return -Observation("y", distribution(likelihood, outputs, y.ndim == 1), y).log_likelihood()


def as_responses(
    name: str, y: UserArray, likelihood: Likelihood, labels: Labels, columns: ColumnNames | None
) -> tuple[np.ndarray, Labels]:
    """The responses as numbers, and their labels if they were text.

    `labels` fixes the coding, and `columns` the order of a table of several responses.
    """
    if has_columns(y) and len(table_columns(y)) != 1:
        return as_batch(y, name, columns), None
    y = as_column(name, y, likelihood, has_labels=labels is not None)
    if not isinstance(y, Groups) or likelihood == "normal":
        return as_batch(y, name), None
    codes = {label: code for code, label in enumerate(labels or y.labels)}
    if unseen := [repr(label) for label in y.labels if label not in codes]:
        raise DataError(f"{name} has labels that the training data lack: {list_some(unseen)}.")
    return np.array([codes[label] for label in y.labels])[y.codes], tuple(codes)


def as_column(name: str, y: UserArray, likelihood: Likelihood, has_labels: bool) -> UserArray:
    """One response a row as a model would get it, so `Groups` for text. Others stay as they are."""
    if has_columns(y):
        if len(table_columns(y)) != 1:
            return y
        [y] = table_columns(y).values()
    if isinstance(y, Groups):
        return bind(name, y)
    y = unmasked(y)
    if likelihood == "categorical" and np.shape(y)[1:] == (1,):
        y = np.asarray(y)[:, 0]
    if has_labels:
        y = as_series(y).astype("category")
    if np.ndim(y) == 1:
        y = bind(name, list(y) if isinstance(y, tuple) else y)
    return y


def declared_labels(y: UserArray, likelihood: Likelihood, shape: tuple[int, ...]) -> Labels:
    """The categories of a pandas column, if outputs of `shape` have a class for each of them.

    Otherwise only those that occur are classes.
    """
    if has_columns(y) and len(table_columns(y)) == 1:
        [y] = table_columns(y).values()
    dtype = getattr(y, "dtype", None)
    if not isinstance(dtype, pd.CategoricalDtype) or likelihood not in ("categorical", "bernoulli"):
        return None
    count = shape[-1:] if likelihood == "categorical" else (2,)
    has_unused = len(dtype.categories) > pd.Series(y).nunique()
    return (
        tuple(dtype.categories.tolist()) if has_unused and dtype.categories.shape == count else None
    )


def warn_of_squashed_outputs(network: Network, likelihood: Likelihood) -> None:
    """A last softmax or sigmoid is a habit from Keras. Here it would be applied twice."""
    while type(network) is Sequential and network.layers:
        network = network.layers[-1]
    last = name_of(network.function) if isinstance(network, Activation) else None
    if (likelihood, last) in [("categorical", "softmax"), ("bernoulli", "sigmoid")]:
        warn(
            f"The network ends in {last}, but likelihood={likelihood!r} takes logits and applies "
            f"the {last} itself, so the probabilities will be wrong. Leave that layer out."
        )


def check_responses(
    name: str, y: np.ndarray, labels: Labels, likelihood: str, shape: tuple[int, ...]
) -> None:
    """Refuse responses that a named likelihood cannot give, from outputs of `shape` a row."""
    categorical = likelihood == "categorical"
    if categorical and (not shape or shape[-1] < 2):
        raise ShapeError(
            'likelihood="categorical" needs an output for each class, but the network has one. '
            'Use likelihood="bernoulli" for two classes, or "normal" for a regression.'
        )
    if y.shape[1:] not in ([shape[:-1]] if categorical else [shape, shape * (shape != (1,))]):
        cure = " For one-hot rows, pass y.argmax(axis=1)." * (y.shape[1:] == shape)
        raise ShapeError(
            f"{name} has shape {y.shape}, which does not fit the network's outputs, of shape "
            f"{(len(y), *shape)}, under likelihood={likelihood!r}.{cure}"
        )
    count = shape[-1] if categorical else 2
    if labels is not None and len(labels) != count:
        cure = " To list classes that have no rows, make y a pandas.Categorical." * (
            len(labels) < count
        )
        raise ShapeError(
            f"{name} has {len(labels)} labels ({list_some(map(repr, labels))}), but this network "
            f"and likelihood tell {count} classes apart.{cure}"
        )
    if likelihood != "normal" and (wrong := ~np.isin(y, np.arange(count))).any():
        raise DataError(
            f"With {count} classes, each label in {name} must be a whole number from 0 to "
            f"{count - 1}, but it is {list_some(np.unique(y[wrong]).tolist(), 3)} in "
            f"{list_rows(wrong)}. For labels that are other numbers, pass pj.groups(y)."
        )


def most_probable(likelihood: Likelihood, outputs: Any, scalar: bool) -> Any:
    """The code of each row's most probable class."""
    if likelihood == "categorical":
        return outputs.argmax(-1)
    return (outputs[:, 0] if scalar and outputs.ndim == 2 else outputs) > 0
