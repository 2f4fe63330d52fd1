"""What is to be learnt: a network, a likelihood and checked data, as functions of the weights."""

import copy
import itertools
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from probjax.modeling.networks import Network, is_weight, only_weights, split_weights, takes_batches
from probjax.nn import likelihoods
from probjax.nn.layers import Foreign, as_layer
from probjax.nn.likelihoods import Likelihood
from probjax.nn.local_rows import Part
from probjax.nn.rows import as_batch, in_batches
from probjax.nn.stateful import Batch, LayerState, running_moments, stateful_loss, with_moments
from probjax.optimize.minibatch import Loss
from probjax.runtime.arrays import UserArray, column_names
from probjax.runtime.errors import DataError, ShapeError, list_rows

Validation = tuple[UserArray, UserArray] | float | None
Rows = tuple[np.ndarray, np.ndarray]
Fitted = tuple[Network, LayerState | None]  # The weights, and any running statistics with them.


class Task:
    """A network with its likelihood and its rows, from the arguments of `train`.

    Making one raises for any fault in the data.
    """

    def __init__(
        self,
        network: Network,
        X: UserArray,
        y: UserArray,
        likelihood: Likelihood,
        validation: Validation,
        seed: int,
        part: Part,
    ) -> None:
        self._part = part
        self.layer = as_layer(network)
        self.likelihood = likelihoods.require_likelihood(likelihood)
        self.weights = only_weights(network.module if isinstance(network, Foreign) else network)
        """In the network's own tree, which is what an optimiser sees."""
        self._is_decayed = [
            leaf.ndim > 1 and "bias" not in jax.tree_util.keystr(path[-1:])
            for path, leaf in jax.tree.leaves_with_path(self.weights)
        ]
        _, self._with_leaves = split_weights(self.layer)
        self.columns = column_names(X)
        self.response_columns = column_names(y)
        self.labels: likelihoods.Labels = part.labels
        self.training = self._checked(X, y, is_validation=False)
        self.validation: Rows | None = None
        if isinstance(validation, tuple | list) and len(validation) == 2:
            self.validation = self._checked(*validation, is_validation=True)
        elif validation is not None:
            self.training, self.validation = _hold_out(self.training, validation, seed, part)
        stateful = stateful_loss(self._row_losses, self._rebuild, self.weights, self.training, seed)
        self.loss: Loss = stateful or self._plain_loss
        """Minus the log-likelihood of each row, in training."""
        self.layer_state: LayerState | None = None
        """Before the first step; None for a network with neither dropout nor batch norm."""
        if stateful is not None:
            self.layer_state = LayerState(np.zeros((), np.uint32), running_moments(self.layer))

    def squared_weights(self, weights: Network) -> Array | int:
        """The sum that weight decay penalises. It leaves out vectors, and arrays named "bias"."""
        decayed = itertools.compress(jax.tree.leaves(weights), self._is_decayed)
        return sum((leaf**2).sum() for leaf in decayed)

    def with_weights(self, weights: Network) -> Self:
        """The same task, with the same weights in a tree of another form."""
        other = copy.copy(self)
        other.weights = weights
        return other

    def with_training(self, rows: Rows) -> Self:
        """The same task, with the same training rows in wider types."""
        other = copy.copy(self)
        other.training = rows
        return other

    def validator(self) -> Callable[[Fitted], dict[str, float]]:
        """The function that gives the mean scores on the validation rows."""

        def scores(fitted: Fitted, X: Array, y: Array) -> dict[str, Array]:
            outputs = self._rebuild(*fitted)(X)
            found = {"validation_loss": likelihoods.row_losses(self.likelihood, outputs, y)}
            if self.likelihood in ("categorical", "bernoulli"):
                guess = likelihoods.most_probable(self.likelihood, outputs, y.ndim == 1)
                found["validation_accuracy"] = guess == y
            return found

        if (rows := self.validation) is None:
            return lambda fitted: {}
        run = in_batches(scores, (self.weights, self.layer_state), *rows)
        return lambda fitted: {
            name: float(self._part.mean(run_scores))
            for name, run_scores in sorted(run(fitted, *rows).items(), reverse=True)
        }

    def network(self, fitted: Fitted) -> Network:
        """The network with these arrays, of the user's own type if that takes batches."""
        layer = self._rebuild(*jax.device_put(fitted))
        X = self.training[0][:1]
        X = X.astype(jax.tree.leaves(self.weights)[0].dtype) if is_weight(X) else X
        unwrap = isinstance(layer, Foreign) and takes_batches(layer.module, X)
        return layer.module if unwrap else layer

    def scale(self, fitted: Fitted) -> np.ndarray | None:
        """The normal likelihood's maximum-likelihood scale for each output."""
        if self.likelihood != "normal":
            return None
        X, y = self.training
        errors = self._rebuild(*fitted)(X).reshape(y.shape) - y.astype(float)
        return np.sqrt(self._part.mean(np.asarray(errors**2), axis=0))

    def _rebuild(self, weights: Network, state: LayerState | None = None) -> Network:
        layer = self._with_leaves(jax.tree.leaves(weights))
        return layer if state is None else with_moments(layer, state.running)

    def _plain_loss(self, weights: Network, batch: Batch) -> Array:
        return self._row_losses(self._rebuild(weights), batch)

    def _row_losses(self, layer: Network, batch: Batch) -> Array:
        X, y = batch
        return likelihoods.row_losses(self.likelihood, layer(X), y)

    def _checked(self, X: UserArray, y: UserArray, is_validation: bool) -> Rows:
        """The rows as arrays that the network and the likelihood take. It also sets `labels`."""
        X_name, y_name = ("the validation X", "the validation y") if is_validation else ("X", "y")
        X = as_batch(X, X_name, self.columns)
        given = y
        y, labels = likelihoods.as_responses(
            y_name, given, self.likelihood, self.labels, self.response_columns
        )
        if is_validation and labels != self.labels:
            raise DataError(f"{y_name} holds text or categories, but y holds numbers.")
        self.labels = labels
        if len(X) != len(y):
            raise ShapeError(f"{X_name} has {len(X)} rows, but {y_name} has {len(y)}.")
        self.layer._check(X)
        probe = jax.ShapeDtypeStruct((len(X), *X.shape[1:]), X.dtype)
        outputs = jax.eval_shape(lambda X: self.layer(X), probe)
        if outputs.shape[:1] != (len(X),) or (X.ndim == 1 and not takes_batches(self.layer, X)):
            raise ShapeError(f"{X_name} has shape {X.shape}, but needs a row for each case.")
        declared = likelihoods.declared_labels(given, self.likelihood, outputs.shape[1:])
        if declared and not is_validation and self._part.place is None:
            y, self.labels = likelihoods.as_responses(
                y_name, given, self.likelihood, declared, None
            )
        if isinstance(self.likelihood, str):
            likelihoods.check_responses(y_name, y, self.labels, self.likelihood, outputs.shape[1:])
            return X, y.astype(np.int32 if self.likelihood == "categorical" else outputs.dtype)
        jax.eval_shape(lambda batch: self._row_losses(self.layer, batch), (probe, y))
        inside = in_batches(self._in_support, self.weights, X, y)(self.weights, X, y)
        if not inside.all():
            raise DataError(f"The likelihood rules out {y_name} in {list_rows(~inside)}.")
        return X, y

    def _in_support(self, weights: Network, X: Array, y: Array) -> Array:
        outputs = self._rebuild(weights)(X)
        return likelihoods.distribution(self.likelihood, outputs, False).support.contains(y)


def _hold_out(data: Rows, share: Any, seed: int, part: Part) -> tuple[Rows, Rows]:
    X, y = data
    rows = part.before + len(X) + part.after
    count = round(share * rows) if isinstance(share, float | np.floating) else 0
    held = np.random.default_rng(seed).permutation(rows)[part.before :][: len(X)] < count
    if 0 < count < rows and (held.all() or not held.any()):
        raise DataError(
            f"validation={share} leaves all {len(X)} rows of one process on one side. Share the "
            "rows more evenly, or give each process a pair (X, y)."
        )
    if not 0 < count < rows:
        raise ValueError(
            "validation must be a pair (X, y), or a share such as 0.2 that leaves some of the "
            f"{len(X)} rows on each side, not {share!r:.60}."
        )
    return (X[~held], y[~held]), (X[held], y[held])
