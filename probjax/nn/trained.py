"""A trained network."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions import Distribution
from probjax.modeling.networks import Network, split_weights, takes_batches
from probjax.nn.activations import find_lambdas, name_lambdas
from probjax.nn.files import network_content, network_from
from probjax.nn.layers import as_layer
from probjax.nn.likelihoods import Labels, Likelihood, distribution, most_probable
from probjax.nn.rows import as_batch
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import ModelError
from probjax.runtime.keys import is_key
from probjax.runtime.placement import Resident, placed
from probjax.runtime.problems import Problem
from probjax.runtime.saving import Content, Storable


@dataclass(frozen=True, eq=False, repr=False)
class Trained(Storable, Resident):
    """A trained network, from `train`.

    Attributes:
        network: The network with its trained weights. Calling it gives the raw outputs.
        likelihood: "categorical", "bernoulli", "normal", or the function that was given.
        history: A data frame with a row for each epoch, from 1. `loss` is the mean over the epoch's
            steps. With validation data it has `validation_loss` too, and for classes
            `validation_accuracy`.
        epoch: The epoch whose weights were kept: the last, or with `patience` the best.
        problems: What stopped training early, or stopped a checkpoint from being written.
        labels: What each class's code stands for, if `y` held text or categories. Otherwise None.
        columns: The features' names, if `X` was a table. Otherwise None.
        scale: Under the normal likelihood, each output's root mean square error on the training
            rows. Otherwise None.
        device: Where it was trained, such as "cpu:0".

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(64, 2))
        >>> y = np.where(X[:, 0] > 0, "right", "left")
        >>> trained = pj.nn.train(pj.nn.mlp(2, [], 2), X, y)
        >>> trained.labels
        ('left', 'right')
        >>> trained.classify(X[:5]).shape
        (5,)
    """

    kind = "network"

    network: Network
    likelihood: Likelihood
    history: pd.DataFrame
    epoch: int
    problems: tuple[Problem, ...]
    labels: Labels
    columns: Labels
    _scalar: bool
    """Whether a response is one number."""
    scale: np.ndarray | None
    device: str
    _response_columns: Labels = None
    """The responses' names, if they came as a table."""

    @property
    def dtype(self) -> np.dtype:
        """The type of float that the weights were trained in; of several, the widest."""
        return jnp.result_type(*split_weights(self.network)[0])

    @placed
    def predict(self, X: UserArray) -> Distribution:
        """The distribution of each row's response.

        Args:
            X: Rows of features, or one row. A table, a Series or a dict is matched with the
                training data's columns by name.

        Returns:
            A `Categorical` over the codes of `labels`, a `Bernoulli`, a `Normal` with the standard
                deviation `scale`, or whatever your own likelihood returns.

        Raises:
            DataError: If `X` has missing values, lacks a column, or has rows of the wrong shape.
        """
        return distribution(self.likelihood, self._outputs(X), self._scalar, self.scale)

    @placed
    def classify(self, X: UserArray) -> np.ndarray:
        """Each row's most probable class.

        Args:
            X: Rows of features, or one row. A table, a Series or a dict is matched with the
                training data's columns by name.

        Returns:
            An array with an entry for each row: its label, or its code if `y` held codes.

        Raises:
            ValueError: Unless the likelihood is "categorical" or "bernoulli".
        """
        if self.likelihood not in ("categorical", "bernoulli"):
            raise ValueError("classify needs the categorical or Bernoulli likelihood; use predict.")
        codes = most_probable(self.likelihood, self._outputs(X), self._scalar).astype(int)
        return codes if self.labels is None else pd.Index(self.labels).to_numpy()[codes]

    def _is_double_precision(self) -> bool | None:
        weights = split_weights(self.network)[0]
        return any(isinstance(x, jax.Array) and x.dtype == np.float64 for x in weights) or None

    def _outputs(self, X: Any) -> np.ndarray:
        layer = as_layer(self.network)
        X = as_batch(X, "X", self.columns)
        if X.ndim == 1 and not takes_batches(layer, X):  # A single row.
            X = X[None]
        return layer(X)

    def __repr__(self) -> str:
        last = self.history.loc[self.epoch].items() if self.epoch in self.history.index else ()
        figures = "".join(f", {name} {value:.4g}" for name, value in last)
        title = f"Trained({as_layer(self.network).weight_count:,} weights, epoch {self.epoch}"
        return "\n".join([f"{title}{figures})", *map(str, self.problems)])

    def __getstate__(self) -> dict[str, Any]:
        def packed(leaf: object) -> object:
            is_plain = isinstance(leaf, jax.Array) and not is_key(leaf)
            return _PackedArray(np.asarray(leaf), self.device) if is_plain else leaf

        return vars(self) | {"network": name_lambdas(jax.tree.map(packed, self.network))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, network=find_lambdas(state["network"]))

    def _to_content(self) -> Content:
        content = super()._to_content()
        content["_scalar"] = content.pop("scalar")  # As the first release spelt it.
        return content | {
            "network": network_content(self.network),
            "likelihood": None if callable(self.likelihood) else self.likelihood,
            "history": {name: column.to_numpy() for name, column in self.history.items()},
        }

    @classmethod
    def _place_in(cls, content: Content) -> str:
        return content["device"]

    @classmethod
    def _from_content(cls, content: Content, model: Any) -> Self:
        template, likelihood = _read_template(model)
        likelihood = content["likelihood"] or likelihood
        if likelihood is None or (template is None and "layers" not in content["network"]):
            raise ModelError(
                "This network was trained with a layer, activation or likelihood of your own, and "
                "files hold no code. Pass pj.load an untrained network of the same form, the "
                "likelihood function, or both: model=network, or model=(network, likelihood)."
            )
        content = content | {
            "network": network_from(content["network"], template),
            "likelihood": likelihood,
            "history": history_table(content["history"]),
        }
        content["scalar"] = content.pop("_scalar")
        return super()._from_content(content, model)


@dataclass(frozen=True)
class _PackedArray(Resident):
    """A JAX array in a pickle. Left to itself, it would come back on JAX's default device."""

    values: np.ndarray
    device: str

    def _is_double_precision(self) -> bool | None:
        return self.values.dtype == np.float64 or None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_array, (self.values, self.device)

    @placed
    def on_device(self) -> jax.Array:
        return jax.device_put(self.values)


def _unpickle_array(values: np.ndarray, device: str) -> jax.Array:
    return _PackedArray(values, device).on_device()


def history_table(curves: dict[str, Any]) -> pd.DataFrame:
    """The learning curves, with a row an epoch."""
    epochs = pd.RangeIndex(1, len(curves["loss"]) + 1, name="epoch")
    return pd.DataFrame(curves, index=epochs, dtype=float)


def _read_template(template: Any) -> tuple[Any, Any]:
    if isinstance(template, Trained):
        return template.network, template.likelihood
    if isinstance(template, tuple) and not callable(template):
        return template
    if template is None or jax.tree_util.all_leaves([template]):
        return None, template
    split_weights(template)
    return template, None
