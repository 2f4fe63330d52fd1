"""`pj.load`: read any saved result."""

from typing import Any

# `saving` knows a class of result only once its module has been loaded.
from probjax import learn, nn  # noqa: F401
from probjax.assess import calibration, checking, evidence, leave_one_out, validation  # noqa: F401
from probjax.fit import bootstrap_result, result  # noqa: F401
from probjax.runtime import saving, storage


def load(path: storage.PathLike, model: Any = None) -> Any:
    """Read a result that its `save` method wrote.

    Reading a file runs no code from it, and a file from any earlier release opens. A file holds
    numbers and labels but no model, so pass the model again if you want to predict.

    Args:
        path: The file.
        model: The code that a file cannot hold. To predict from a posterior or a fit, give the
            model that it came from, with the same data. For a network with code of your own, give
            one of the same form, the likelihood function, or the pair of them.

    Returns:
        A result of the class that was saved, such as a `Posterior` or a `Fit`.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged, is a checkpoint, or comes from a newer probjax; or if
            `model` is not the one that the result came from.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> pj.fit_mle(model).save("line.probjax")
        >>> fit = pj.load("line.probjax", model)
        >>> print(fit.params["coef"].round(2))
        [0.14 0.99]
    """
    kind = storage.kind_of(path)
    if kind not in saving.CLASSES:
        cure = "Repeat the call that wrote it" if "checkpoint" in kind else "Upgrade probjax"
        raise ValueError(f"{str(path)!r} holds a {kind!r}, which pj.load does not read. {cure}.")
    return saving.restore(path, kind, model)
