"""`pj.load`: read any saved result."""

from collections.abc import Callable
from typing import Any

from probjax.assess.calibration import Calibration
from probjax.assess.checking import PredictiveCheck
from probjax.assess.comparison import Loo
from probjax.assess.validation import CrossValidation
from probjax.fit.resampling import Bootstrap
from probjax.fit.result import Fit
from probjax.learn.base import Result
from probjax.modeling.graph import Graph
from probjax.nn.loading import load_network
from probjax.results import export
from probjax.results.posterior import Posterior
from probjax.runtime import storage

_READERS: dict[str, Callable[[storage.PathLike, Any], Any]] = {
    export.KIND: Posterior._read,
    "fit": Fit._read,
    "bootstrap": Bootstrap._read,
    "network": load_network,
    "learner": Result._read,
    **{cls.kind: cls._read for cls in (Calibration, CrossValidation, Graph, Loo, PredictiveCheck)},
}


def load(path: storage.PathLike, model: Any = None) -> Any:
    """The result that `.save(path)` wrote. Reading a file runs no code from it.

    To predict from a posterior or a fit, give the `model` that it came from, with the same data.
    """
    kind = storage.kind_of(path)
    if kind not in _READERS:
        cure = "Repeat the call that wrote it" if "checkpoint" in kind else "Upgrade probjax"
        raise ValueError(f"{str(path)!r} holds a {kind!r}, which pj.load does not read. {cure}.")
    return _READERS[kind](path, model)
