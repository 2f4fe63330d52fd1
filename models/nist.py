"""NIST's Statistical Reference Datasets for regression, as ordinary normal-likelihood models."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import probjax as pj

_NAMES = {name: getattr(jnp, name) for name in ("exp", "cos", "sin", "arctan", "pi")}


@pj.model
def curve(m, formula, size, predictors, y):
    """`y` is normal about `formula`, an expression in the predictors and b1 to b`size`."""
    b = m.param("b", shape=size)
    sigma = m.param("sigma", pj.positive)
    names = _NAMES | predictors | {f"b{i + 1}": b[i] for i in range(size)}
    m.observe("y", pj.Normal(eval(formula, {"__builtins__": {}}, names), sigma), y)


def load(path):
    """A problem's description, from its JSON file, and its model. The formula is run as code."""
    problem = json.loads(Path(path).read_text())
    predictors = {name: x for name, x in problem.items() if name.rstrip("0123456789") == "x"}
    y = np.log(problem["y"]) if problem["response"] == "log(y)" else problem["y"]
    return problem, curve(problem["formula"], len(problem["certified"]), predictors, y)
