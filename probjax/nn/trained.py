"""A trained network, and its form in a file."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from probjax.distributions import Distribution
from probjax.modeling.networks import split_weights, takes_batches
from probjax.nn.checkpoints import storable
from probjax.nn.images import Conv, MaxPool
from probjax.nn.layers import Activation, Dense, Embedding, Flatten, Foreign, Layer, as_layer
from probjax.nn.likelihoods import Labels, Likelihood, distribution, most_probable
from probjax.nn.networks import Residual, Sequential
from probjax.nn.rows import as_rows
from probjax.runtime.errors import ModelError, ShapeError
from probjax.runtime.problems import Problem
from probjax.runtime.saving import Content, Storable

# A file names its layers and their attributes, so neither may be renamed.
_LAYERS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Activation, Conv, Dense, Embedding, Flatten, MaxPool, Residual, Sequential)
}
_ACTIVATIONS = (
    "celu elu gelu glu hard_sigmoid hard_silu hard_tanh identity leaky_relu log_sigmoid "
    "log_softmax mish relu relu6 selu sigmoid silu soft_sign softmax softplus sparse_plus "
    "sparse_sigmoid squareplus standardize tanh"
)


@dataclass(frozen=True, eq=False, repr=False)
class Trained(Storable):
    """What `train` returns: `network` has the weights of epoch number `epoch`."""

    kind = "network"

    network: Any
    likelihood: Likelihood
    history: pd.DataFrame
    epoch: int
    problems: tuple[Problem, ...]
    labels: Labels
    """What each class's code stands for, if the responses were text or categories."""
    columns: Labels
    """The features' names, if they came as a table."""
    _scalar: bool
    """Whether a response is one number."""
    scale: Any
    """Under the normal likelihood, each output's root mean square error on the training data."""
    device: str
    """Where it was trained."""

    def predict(self, X: Any) -> Distribution:
        """The distribution of each row's response."""
        return distribution(self.likelihood, self._outputs(X), self._scalar, self.scale)

    def classify(self, X: Any) -> np.ndarray:
        """Each row's most probable label."""
        if self.likelihood not in ("categorical", "bernoulli"):
            raise ValueError("classify needs the categorical or Bernoulli likelihood; use predict.")
        codes = most_probable(self.likelihood, self._outputs(X), self._scalar).astype(int)
        return codes if self.labels is None else pd.Index(self.labels).to_numpy()[codes]

    def _outputs(self, X: Any) -> np.ndarray:
        layer, X = as_layer(self.network), as_rows("X", X, self.columns)
        if X.ndim == 1 and not takes_batches(layer, X):  # A single row.
            X = X[None]
        return layer(X)

    def __repr__(self) -> str:
        last = self.history.loc[self.epoch].items() if self.epoch in self.history.index else ()
        figures = "".join(f", {name} {value:.4g}" for name, value in last)
        title = f"Trained({as_layer(self.network).weight_count:,} weights, epoch {self.epoch}"
        return "\n".join([f"{title}{figures})", *map(str, self.problems)])

    def _to_content(self) -> Content:
        content = super()._to_content()
        content["_scalar"] = content.pop("scalar")  # As the first release spelt it.
        return content | {
            "network": _network_content(self.network),
            "likelihood": None if callable(self.likelihood) else self.likelihood,
            "history": {name: column.to_numpy() for name, column in self.history.items()},
        }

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
            "network": _network_from(content["network"], template),
            "likelihood": likelihood,
            "history": history_table(content["history"]),
        }
        content["scalar"] = content.pop("_scalar")
        return super()._from_content(content, model)


def _network_content(network: Any) -> Content:
    """Plain values for a file. Where the code is the user's own, only the arrays are kept."""
    try:
        return {"layers": _describe(network)}
    except LookupError:
        return {
            "arrays": [storable(leaf) for leaf in jax.tree.leaves(as_layer(network))],
            "wrapped": isinstance(network, Foreign),
        }


def _network_from(saved: Content, template: Any) -> Any:
    """The reverse of `_network_content`. `template` gives what the file cannot hold."""
    if "layers" in saved:
        return _rebuild(saved["layers"])
    leaves, structure = jax.tree.flatten(as_layer(template))
    ours, theirs = ([np.shape(x) for x in arrays] for arrays in (saved["arrays"], leaves))
    if ours != theirs:
        raise ShapeError(f"The saved arrays have shapes {ours}, but model= has {theirs}.")
    layer = jax.tree.unflatten(structure, jax.device_put(saved["arrays"]))
    return layer.module if isinstance(layer, Foreign) and not saved["wrapped"] else layer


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


def _describe(layer: Any) -> tuple[str, dict[str, Any]]:
    if _LAYERS.get(type(layer).__name__) is not type(layer):
        raise LookupError(layer)
    fields = dict(vars(layer))
    if isinstance(layer, Sequential):
        fields["layers"] = [_describe(inner) for inner in layer.layers]
    if isinstance(layer, Activation):
        fields["function"] = {id(f): name for name, f in _activations().items()}[id(layer.function)]
    return type(layer).__name__, fields


def _rebuild(description: tuple[str, dict[str, Any]]) -> Layer:
    name, fields = description
    if name not in _LAYERS or fields.get("function", "relu") not in _activations():
        raise ValueError(f"The file has a layer, {name}, that this version of probjax lacks.")
    if "layers" in fields:
        return _LAYERS[name](*map(_rebuild, fields["layers"]))
    if "function" in fields:
        return Activation(_activations()[fields["function"]])
    dynamic = tuple(key for key in ("weight", "bias") if key in fields)
    static = tuple(item for item in fields.items() if item[0] not in dynamic)
    return _LAYERS[name]._unflatten((dynamic, static), [fields[key] for key in dynamic])


def _activations() -> dict[str, Any]:
    return {name: getattr(jax.nn, name) for name in _ACTIVATIONS.split()}
