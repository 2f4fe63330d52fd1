"""A trained network."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions import Distribution
from probjax.modeling.data import Matrix
from probjax.modeling.networks import Network, split_weights, takes_batches
from probjax.nn.activations import find_lambdas, name_lambdas
from probjax.nn.files import network_content, network_from
from probjax.nn.layers import Flatten, Layer, as_layer
from probjax.nn.likelihoods import Labels, Likelihood, distribution, most_probable
from probjax.nn.networks import Sequential
from probjax.nn.rows import as_batch
from probjax.runtime.arrays import UserArray, pick_columns
from probjax.runtime.errors import DataError, ModelError, list_rows
from probjax.runtime.keys import is_key
from probjax.runtime.placement import Resident, placed
from probjax.runtime.problems import Problem, warn
from probjax.runtime.pytree import is_traced
from probjax.runtime.results import Predictions, Predictor
from probjax.runtime.saving import Content, Storable

# As a share of the largest output. It allows for a GPU's rounding, and for bfloat16.
_LOADING_TOLERANCE = 0.03
_CPU_TOLERANCE = 1e-3  # Rounding explains no more than this on a CPU, in 32 bits or more.
_TEST_QUANTILES = (0.1, 0.5, 0.9)
_SORTED_ROWS = 256  # At most this many training rows give those quantiles.


@dataclass(frozen=True, eq=False, repr=False)
class Trained(Storable, Resident, Predictor):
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
    _row_shape: tuple[int, ...] | None = None
    """That of a training row; None in older files."""
    _test_rows: np.ndarray | None = None
    """Those of `typical_rows`; None in older files."""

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
            DataError: If `X` has missing values, lacks a column, or has rows of the wrong shape,
                or if the network's outputs are NaN.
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

    def _predictions(self) -> Predictions:
        return Predictions(
            classifies=self.likelihood in ("categorical", "bernoulli"),
            labels=self.labels or (),
            responses=self._response_columns or (),
        )

    def _is_double_precision(self) -> bool | None:
        weights = split_weights(self.network)[0]
        return any(isinstance(x, jax.Array) and x.dtype == np.float64 for x in weights) or None

    def _outputs(self, X: UserArray) -> np.ndarray:
        layer = as_layer(self.network)
        if is_traced(X):  # Within a model function.
            return layer(_in_order(X, self.columns))
        X = as_batch(X, "X", self.columns)
        is_one_image = X.ndim > 1 and X.shape == self._row_shape
        if is_one_image or (X.ndim == 1 and not takes_batches(layer, X)):
            X = X[None]
        outputs = layer(X)
        if (wrong := np.isnan(outputs)).any():
            raise DataError(
                f"The network's outputs are NaN in {list_rows(wrong)}. Check that the features "
                "are in range: an Embedding takes only the codes from 0 that it was made for."
            )
        self._warn_of_other_images(layer, X.shape[1:])
        return outputs

    def _warn_of_other_images(self, layer: Layer, shape: tuple[int, ...]) -> None:
        """They may flatten to the right length, and yet put each pixel under the wrong weights."""
        flattens = isinstance(layer, Sequential) and Flatten in map(type, layer.layers)
        fitted = self._row_shape or shape
        if flattens and len(shape) == len(fitted) > 1 and shape != fitted:
            warn(f"The rows of X have shape {shape}, but the network was trained on {fitted}.")

    def _fingerprint(self, responses: np.ndarray | None = None) -> Content:
        """What the network and the likelihood give for the test rows.

        A file keeps this in place of the user's code, to recognise that code when it is loaded.
        """
        outputs = as_layer(self.network)(self._test_rows)
        found = {"network": np.asarray(outputs, float)}
        if callable(self.likelihood):
            given = distribution(self.likelihood, outputs, self._scalar)
            if responses is None:
                shape = (*given.batch_shape, *given.event_shape)
                responses = np.asarray(given.support.inner_point(shape), float)
            found["responses"] = responses
            found["likelihood"] = np.asarray(given.log_prob(responses), float)
        return found

    def _require_fingerprint(self, saved: Content) -> None:
        found = self._fingerprint(saved.get("responses"))
        is_precise = self.device.startswith("cpu") and self.dtype.itemsize >= 4
        for part in filter(saved.__contains__, ("network", "likelihood")):
            if not _agree(saved[part], found[part], _LOADING_TOLERANCE):
                raise ModelError(
                    f"The {part} given to pj.load computes something else than the one that was "
                    "saved. Give one with the same code, activations included."
                )
            if not np.isfinite(saved[part]).any():
                warn(f"pj.load cannot check the {part}: it is not finite at any of the test rows.")
            elif is_precise and not _agree(saved[part], found[part], _CPU_TOLERANCE):
                warn(
                    f"The {part} given to pj.load computes slightly other values than the one that "
                    "was saved. Check that it has the same code and constants."
                )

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
        network = network_content(self.network)
        if self._test_rows is not None and (callable(self.likelihood) or "layers" not in network):
            with contextlib.suppress(ValueError):  # The user's code may refuse those rows.
                content["fingerprint"] = self._fingerprint()
        return content | {
            "network": network,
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
        fingerprint = content.pop("fingerprint", None)
        trained = super()._from_content(content, model)
        if fingerprint is not None:
            trained._require_fingerprint(fingerprint)
        return trained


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


def typical_rows(X: np.ndarray) -> np.ndarray:
    """Rows of each feature's low, middle and high values: in the data's range."""
    ordered = np.sort(X[:: len(X) // _SORTED_ROWS + 1], axis=0)
    return ordered[[int(share * len(ordered)) for share in _TEST_QUANTILES]]


def _agree(saved: np.ndarray, found: np.ndarray, tolerance: float) -> bool:
    room = tolerance * np.abs(saved[np.isfinite(saved)]).max(initial=0)
    return saved.shape == found.shape and np.allclose(saved, found, 0, room, equal_nan=True)


def _in_order(X: UserArray, columns: Labels) -> UserArray:
    """Traced features, with any named columns in the order of the training data's."""
    if isinstance(X, Matrix):
        X = dict(zip(X.columns, X.values.T, strict=True))
    if not isinstance(X, Mapping):
        return X
    return jnp.stack(list(pick_columns(X, columns or X).values()), axis=1)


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
