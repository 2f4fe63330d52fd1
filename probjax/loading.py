"""`pj.load`: read any saved result."""

from typing import Any

# `saving` knows a class of result only once its module has been loaded.
from probjax import learn, nn  # noqa: F401
from probjax.assess import calibration, checking, comparison, evidence, validation  # noqa: F401
from probjax.fit import bootstrap_result, result  # noqa: F401
from probjax.runtime import saving, storage


def load(path: storage.PathLike, model: Any = None) -> Any:
    """The result that `.save(path)` wrote. Reading a file runs no code from it.

    Args:
        path: The file.
        model: The code that a file cannot hold. To predict from a posterior or a fit, give the
            model that it came from, with the same data. For a network with code of your own, give
            one of the same form, the likelihood function, or the pair of them.

    Returns:
        A result of the class that was saved.
    """
    kind = storage.kind_of(path)
    if kind not in saving.CLASSES:
        cure = "Repeat the call that wrote it" if "checkpoint" in kind else "Upgrade probjax"
        raise ValueError(f"{str(path)!r} holds a {kind!r}, which pj.load does not read. {cure}.")
    return saving.restore(path, kind, model)
