"""Write a statistical model once; fit it, sample it and check it."""

from probjax import distributions, learn, nn, optimize, plot
from probjax.assess import scores
from probjax.assess.calibration import Calibration, calibrate
from probjax.assess.checking import PredictiveCheck, predictive_check
from probjax.assess.comparison import Loo, compare, loo
from probjax.assess.folds import split
from probjax.assess.validation import CrossValidation, cross_validate
from probjax.distributions import *  # noqa: F403
from probjax.fit import conjugate
from probjax.fit.bootstrap_result import Bootstrap
from probjax.fit.estimate import fit_map, fit_mle
from probjax.fit.hypotheses import likelihood_ratio_test
from probjax.fit.resampling import bootstrap
from probjax.fit.result import Fit
from probjax.loading import load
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

__all__ = [
    *distributions.__all__,
    *("Groups", "Model", "Recorder", "from_log_density", "groups", "model"),
    *("HMC", "NUTS", "Metropolis", "Posterior", "ess", "mcse", "r_hat", "sample"),
    *("Bootstrap", "Fit", "bootstrap", "fit_map", "fit_mle", "likelihood_ratio_test"),
    *("Calibration", "CrossValidation", "Graph", "Loo", "PredictiveCheck"),
    *("calibrate", "compare", "cross_validate", "load", "loo", "predictive_check", "split"),
    *("DataError", "InferenceWarning", "ModelError", "Problem"),
    *("conjugate", "learn", "nn", "optimize", "plot", "scores"),
]
