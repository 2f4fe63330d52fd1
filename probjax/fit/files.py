"""Fits and bootstraps in files. The keys named here stay for good."""

from collections.abc import Mapping
from typing import Any, TypeVar

from probjax.fit.record import FitRecord
from probjax.modeling import identity
from probjax.modeling.model import Model
from probjax.runtime import storage
from probjax.runtime.problems import Problem

_Fit = TypeVar("_Fit", bound=FitRecord)

_FIT_KEYS = (
    *("params", "se", "log_likelihood", "converged", "problems", "free", "real", "bounds"),
    *("covariance", "observation_count", "settings", "position", "root", "parameter_count"),
)
_BOOTSTRAP_KEYS = ("replicas", "estimates", "failed", "problems", "device")
_PRIVATE = {key: f"_{key}" for key in ("real", "bounds", "covariance", "position", "root")}


def save_fit(fit: FitRecord, path: storage.PathLike) -> None:
    """Write the estimates, their errors, and what it takes to revisit them."""
    content = _content(vars(fit), _FIT_KEYS)
    storage.write(path, "fit", content | {"model": identity.origin_of(fit).fingerprint()})


def load_fit(cls: type[_Fit], path: storage.PathLike, model: Model | None) -> _Fit:
    """The reverse of `save_fit`, as an instance of `cls`."""
    content = _read(path, "fit")
    origin = identity.Origin.from_file(model, content.pop("model"))
    return cls(**content, model=model, _origin=origin)


def write_bootstrap(fields: Mapping[str, Any], path: storage.PathLike) -> None:
    """Write a bootstrap's fields, less its model."""
    storage.write(path, "bootstrap", _content(fields, _BOOTSTRAP_KEYS))


def read_bootstrap(path: storage.PathLike) -> dict[str, Any]:
    """The reverse of `write_bootstrap`."""
    return _read(path, "bootstrap")


def _content(fields: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    content = {key: fields[_PRIVATE.get(key, key)] for key in keys}
    return content | {"quantities": identity.describe(fields["_quantities"])}


def _read(path: storage.PathLike, kind: str) -> dict[str, Any]:
    content = storage.read(path, kind, [Problem])
    quantities = identity.quantities_from(content.pop("quantities"))
    return {_PRIVATE.get(k, k): value for k, value in content.items()} | {"_quantities": quantities}
