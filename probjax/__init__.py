"""Write a statistical model once; fit it, sample it and check it."""

import importlib
from typing import TYPE_CHECKING

from probjax import distributions
from probjax.distributions import *  # noqa: F403
from probjax.mcmc.sample import sample
from probjax.mcmc.settings import HMC, NUTS, Metropolis
from probjax.modeling.graph import Graph
from probjax.modeling.groups import Groups, groups
from probjax.modeling.model import Model, from_log_density, model
from probjax.modeling.statements import Recorder
from probjax.results.diagnostics import ess, mcse, r_hat
from probjax.results.posterior import Posterior
from probjax.runtime import __version__
from probjax.runtime.errors import DataError, ModelError
from probjax.runtime.problems import InferenceWarning, Problem

if TYPE_CHECKING:
    from probjax import learn, nn, optimize, plot
    from probjax.approx.approximate import approximate
    from probjax.assess import scores
    from probjax.assess.calibration import Calibration, calibrate
    from probjax.assess.checking import PredictiveCheck, predictive_check
    from probjax.assess.comparison import compare
    from probjax.assess.contrasts import contrast
    from probjax.assess.evidence import Evidence, evidence
    from probjax.assess.folds import split
    from probjax.assess.leave_one_out import Loo, loo
    from probjax.assess.means import expected
    from probjax.assess.stacking import stacking
    from probjax.assess.validation import CrossValidation, cross_validate
    from probjax.fit import conjugate
    from probjax.fit.bootstrap_result import Bootstrap
    from probjax.fit.estimate import fit_map, fit_mle
    from probjax.fit.likelihood_ratio import likelihood_ratio_test
    from probjax.fit.resampling import bootstrap
    from probjax.fit.result import Fit
    from probjax.formulas.building import formula
    from probjax.loading import load
    from probjax.processes import kernels
    from probjax.processes.areal import BYM2, ICAR
    from probjax.processes.gp import GP
    from probjax.processes.maps import adjacency
    from probjax.processes.series import AR, RandomWalk, Seasonal
    from probjax.processes.spline import Spline

__all__ = [
    *distributions.__all__,
    *("Groups", "Model", "Recorder", "from_log_density", "groups", "model"),
    *("contrast", "expected", "formula"),
    *("AR", "BYM2", "GP", "ICAR", "RandomWalk", "Seasonal", "Spline", "adjacency", "kernels"),
    *("HMC", "NUTS", "Metropolis", "Posterior", "ess", "mcse", "r_hat", "sample"),
    *("Evidence", "approximate", "evidence", "stacking"),
    *("Bootstrap", "Fit", "bootstrap", "fit_map", "fit_mle", "likelihood_ratio_test"),
    *("Calibration", "CrossValidation", "Graph", "Loo", "PredictiveCheck"),
    *("calibrate", "compare", "cross_validate", "load", "loo", "predictive_check", "split"),
    *("DataError", "InferenceWarning", "ModelError", "Problem"),
    *("conjugate", "learn", "nn", "optimize", "plot", "scores"),
]

# What a plain `sample` does not need is loaded on first use. These are the imports above.
_LATER_MODULES = {
    **{name: name for name in ("assess", "fit", "learn", "nn", "optimize", "plot")},
    "conjugate": "fit.conjugate",
    "kernels": "processes.kernels",
    "scores": "assess.scores",
}
_LATER_NAMES = {
    "approximate": "approx.approximate",
    "Evidence": "assess.evidence",
    "evidence": "assess.evidence",
    "stacking": "assess.stacking",
    "Calibration": "assess.calibration",
    "calibrate": "assess.calibration",
    "PredictiveCheck": "assess.checking",
    "predictive_check": "assess.checking",
    "Loo": "assess.leave_one_out",
    "compare": "assess.comparison",
    "loo": "assess.leave_one_out",
    "contrast": "assess.contrasts",
    "split": "assess.folds",
    "expected": "assess.means",
    "CrossValidation": "assess.validation",
    "cross_validate": "assess.validation",
    "Bootstrap": "fit.bootstrap_result",
    "fit_map": "fit.estimate",
    "fit_mle": "fit.estimate",
    "likelihood_ratio_test": "fit.likelihood_ratio",
    "bootstrap": "fit.resampling",
    "Fit": "fit.result",
    "formula": "formulas.building",
    "load": "loading",
    "AR": "processes.series",
    "RandomWalk": "processes.series",
    "Seasonal": "processes.series",
    "BYM2": "processes.areal",
    "ICAR": "processes.areal",
    "GP": "processes.gp",
    "Spline": "processes.spline",
    "adjacency": "processes.maps",
}

if not TYPE_CHECKING:  # Or a type checker would let any misspelt name pass.

    def __getattr__(name: str) -> object:
        if name in _LATER_MODULES:
            return importlib.import_module(f"probjax.{_LATER_MODULES[name]}")
        if name in _LATER_NAMES:
            return getattr(importlib.import_module(f"probjax.{_LATER_NAMES[name]}"), name)
        raise AttributeError(f"module 'probjax' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
