"""Fits and bootstraps in files. The keys named here stay for good."""

from typing import Any

from probjax.fit.resampling import Bootstrap
from probjax.fit.result import Fit
from probjax.modeling import identity
from probjax.modeling.model import Model
from probjax.runtime import storage
from probjax.runtime.problems import Problem

_FIT_KEYS = (
    *("params", "se", "log_likelihood", "converged", "problems", "free", "real", "bounds"),
    *("covariance", "observation_count", "settings", "position", "root", "parameter_count"),
)
_BOOTSTRAP_KEYS = ("replicas", "estimates", "failed", "problems", "device")
_PRIVATE = {key: f"_{key}" for key in ("real", "bounds", "covariance", "position", "root")}


def save_fit(fit: Fit, path: storage.PathLike) -> None:
    """Write the estimates, their errors, and what it takes to revisit them."""
    storage.write(path, "fit", _content(fit, _FIT_KEYS) | {"model": identity.identify(fit)})


def load_fit(path: storage.PathLike, model: Model | None) -> Fit:
    """The reverse of `save_fit`."""
    content = _read(path, "fit")
    saved_model = content.pop("model")
    return identity.restore(Fit(**content, model=model), saved_model)


def save_bootstrap(boot: Bootstrap, path: storage.PathLike) -> None:
    """Write the replicas."""
    storage.write(path, "bootstrap", _content(boot, _BOOTSTRAP_KEYS))


def load_bootstrap(path: storage.PathLike, model: Model | None) -> Bootstrap:
    """The reverse of `save_bootstrap`. Nothing that a bootstrap does needs its model."""
    return Bootstrap(**_read(path, "bootstrap"), model=None)


def _content(result: Fit | Bootstrap, keys: tuple[str, ...]) -> dict[str, Any]:
    fields = {key: getattr(result, _PRIVATE.get(key, key)) for key in keys}
    return fields | {"quantities": identity.describe(result._quantities)}


def _read(path: storage.PathLike, kind: str) -> dict[str, Any]:
    content = storage.read(path, kind, [Problem])
    quantities = identity.quantities_from(content.pop("quantities"))
    return {_PRIVATE.get(k, k): value for k, value in content.items()} | {"_quantities": quantities}
