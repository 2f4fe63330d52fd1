"""The choices that a fit is made with, checked."""

from collections.abc import Sequence
from typing import TypedDict

from probjax.modeling.target import Target
from probjax.runtime.errors import ModelError, require_known


class Settings(TypedDict):
    """What `Fit.settings` holds: all that it takes to build the same objective again."""

    priors: bool
    integrate: tuple[str, ...]
    quadrature: int | None
    information: str
    device: str


def integrated_names(target: Target, integrate: str | Sequence[str] | None) -> tuple[str, ...]:
    """The parameters that `integrate=` names, each once."""
    if integrate is None:
        return ()
    names = (integrate,) if isinstance(integrate, str) else tuple(dict.fromkeys(integrate))
    require_known(names, target.layout.names, "integrate")
    return names


def require_consistent(
    target: Target, settings: Settings, *, has_clusters: bool, has_optimizer: bool
) -> None:
    """Refuse choices that do not suit the model, or each other."""
    information = settings["information"]
    if not target.layout.size:
        raise ModelError("The model has no free parameter to fit.")
    if not (settings["priors"] or target.layout.likelihoods):
        raise ModelError("The model has no likelihood, and fit_mle drops the priors. Use fit_map.")
    processes = target.program.outputs.inspection.processes.keys() & set(target.layout.names)
    if not settings["priors"] and (unpenalised := sorted(processes - set(settings["integrate"]))):
        raise ModelError(
            "fit_mle drops the prior of whatever it does not integrate out, and a process is "
            f"nothing without its prior. Add {unpenalised} to integrate=, or use fit_map."
        )
    if information not in ("observed", "expected", "sandwich"):
        raise ValueError(
            f'information must be "observed", "expected" or "sandwich", not {information!r}.'
        )
    if has_clusters and information != "sandwich":
        raise ValueError('cluster= goes with information="sandwich".')
    if settings["quadrature"] is not None and not settings["integrate"]:
        raise ValueError("quadrature= needs integrate=, to name the parameters that it is for.")
    if settings["integrate"] and (information != "observed" or has_optimizer):
        raise ValueError(
            'With integrate=, information must be "observed", and there is no optimizer= or '
            'batch_size=. For other errors use pj.bootstrap(fit, kind="parametric").'
        )
