"""The choices that a fit is made with, checked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict, TypeVar

from probjax.fit.gaps import unread_gaps
from probjax.modeling.discrete import discrete_names
from probjax.modeling.encoded import Encoded
from probjax.modeling.record import ModelRecord
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.runtime.devices import current_place
from probjax.runtime.errors import ModelError, require_known

AnyModel = TypeVar("AnyModel", bound=ModelRecord)


class Settings(TypedDict):
    """The dict `Fit.settings`: the options that a fit was made with.

    Profiles, draws and the bootstrap use them to build the same objective again.

    Attributes:
        priors: True after `fit_map`, and False after `fit_mle`.
        integrate: The names of all the parameters that were integrated out, including those that a
            formula, imputation or REML added.
        quadrature: The number of Gauss-Hermite nodes, or None for Laplace's approximation alone.
        information: The source of the errors: `"observed"`, `"expected"` or `"sandwich"`.
        device: Where the fit ran, such as `"cpu:0"`.
        reml: Only under `reml=True`: the names of the coefficients among `integrate`.
        unread: Only if there are any: the names of imputed unknowns that no other term uses, and
            that the fit therefore left out without changing the likelihood.
    """

    priors: bool
    integrate: tuple[str, ...]
    quadrature: int | None
    information: str
    device: str
    reml: NotRequired[tuple[str, ...]]
    unread: NotRequired[tuple[str, ...]]


def restricted(model: AnyModel) -> AnyModel:
    """The model that REML fits: a formula's, with flat priors on its coefficients."""
    if not isinstance(function := getattr(model, "function", None), Encoded):
        raise ModelError(
            "reml=True needs a model from pj.formula. In any other, give the coefficients flat "
            "priors, and name them in integrate=."
        )
    return replace(model, function=function.restricted())


def choose_settings(
    structure: Structure,
    priors: bool,
    integrate: str | Sequence[str] | None,
    reml: bool,
    quadrature: int | None,
    information: str,
) -> Settings:
    """The settings that the arguments of `fit_mle` or `fit_map` come to, for this model."""
    coefficients = _coefficient_names(structure) if reml else ()
    integrated = tuple(dict.fromkeys(_integrated_names(structure, integrate) + coefficients))
    unread = unread_gaps(structure, integrated)
    settings = Settings(
        priors=priors,
        integrate=tuple(name for name in integrated if name not in unread),
        quadrature=quadrature,
        information=information,
        device=str(current_place()),
    )
    if reml:
        settings["reml"] = coefficients
    if unread:
        settings["unread"] = unread
    return settings


def _coefficient_names(structure: Structure) -> tuple[str, ...]:
    """The coefficients of a `restricted` model that are not fixed."""
    function = structure.model.function
    assert isinstance(function, Encoded)
    return tuple(n for n in function.outline.coefficients if n in structure.target.layout.names)


def _integrated_names(
    structure: Structure, integrate: str | Sequence[str] | None
) -> tuple[str, ...]:
    """The parameters that `integrate=` names, and those that a formula or imputation adds."""
    free = structure.target.layout.names
    names = [] if integrate is None else [integrate] if isinstance(integrate, str) else [*integrate]
    require_known(names, free, "integrate")
    if isinstance(function := structure.model.function, Encoded):
        names += [name for name in function.outline.integrated if name in free]
    # A maximum over missing values would put each at its mean, and so shrink the variances.
    names += [name for name in structure.imputed if name in free]
    summed = discrete_names(structure.target)  # These always are, and exactly.
    return tuple(name for name in dict.fromkeys(names) if name not in summed)


def require_consistent(
    target: Target, settings: Settings, *, has_clusters: bool, has_optimizer: bool
) -> None:
    """Refuse choices that do not suit the model, or each other."""
    information = settings["information"]
    if not target.layout.size:
        raise ModelError(
            "The model has no free parameter to fit. For discrete unknowns alone, use pj.sample."
        )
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
    if "unread" in settings and has_optimizer:
        raise ValueError("With imputed values there is no optimizer= or batch_size=. Use where=.")
    if settings["integrate"] and (information != "observed" or has_optimizer):
        raise ValueError(
            "With integrate=, imputed values, or a formula's group effects and processes, "
            'information must be "observed", and there is no optimizer= or batch_size=. For other '
            'errors use pj.bootstrap(fit, kind="parametric").'
        )
