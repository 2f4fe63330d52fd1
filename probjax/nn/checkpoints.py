"""How far a training run has come, and the file that it resumes from."""

import hashlib
import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from probjax.optimize.minibatch import Epoch
from probjax.program.core import Program
from probjax.runtime import SOFTWARE, storage
from probjax.runtime.devices import current_place

_KIND = "training checkpoint"
_SECONDS_BETWEEN_WRITES = 10
RECIPE = "settings of the optimizer, network or loss"  # The part of a job that is a `recipe`.


class Run(NamedTuple):
    """The latest epoch, the scores of each so far, and the best by validation loss."""

    latest: Epoch
    scores: list[dict[str, float]]
    best_number: int
    best_weights: Any


class Checkpoint:
    """A file that belongs to one job. `job` maps the name of each part to its arrays."""

    def __init__(self, path: storage.PathLike, job: dict[str, Any]) -> None:
        self.path = storage.require_writable(path)
        self.digests = {name: _digest(part) for name, part in job.items()}
        self.written = -math.inf

    def resume(self, fresh: Run) -> Run:
        """The run in the file, or `fresh` if there is no file yet."""
        if not self.path.exists():
            return fresh
        saved = storage.read(self.path, _KIND)
        known = saved["job"].keys() - ([] if saved["software"] == SOFTWARE else [RECIPE])
        if other := sorted(name for name in known if self.digests[name] != saved["job"][name]):
            raise ValueError(
                f"The checkpoint {str(self.path)!r} is from a run with other {other[0]}."
                " Repeat that call to resume it, or name another file to start afresh."
            )
        like, structure = jax.tree.flatten(_arrays(fresh))
        leaves = [x.astype(y.dtype) for x, y in zip(saved["arrays"], like, strict=True)]
        params, memory, best = jax.tree.unflatten(structure, leaves)
        latest = Epoch(len(saved["scores"]), params, memory)
        return Run(latest, saved["scores"], saved["best"], best)

    def write(self, run: Run, *, last: bool = False) -> None:
        """Save the run, unless that was done a moment ago and more is to come."""
        due = last or time.monotonic() - self.written > _SECONDS_BETWEEN_WRITES
        if due and current_place().writes_files:
            arrays = [storable(x) for x in jax.tree.leaves(_arrays(run))]
            content = {"job": self.digests, "scores": run.scores, "best": run.best_number}
            storage.write(self.path, _KIND, content | {"arrays": arrays, "software": SOFTWARE})
            self.written = time.monotonic()


def storable(leaf: Any) -> np.ndarray:
    """The array in a type that NumPy can write, which bfloat16 is not."""
    array = np.asarray(leaf)
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def recipe(step: Program) -> list[Any]:
    """The operations and constants of a traced step: a learning rate is among them."""
    return [step.digest, *step.constants]


def _arrays(run: Run) -> Any:
    return run.latest.params, run.latest.optimizer_state, run.best_weights


def _digest(part: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(part):
        array = np.atleast_1d(leaf)
        digest.update(f"{array.dtype}{array.shape}".encode())
        for piece in np.array_split(array, 1 + (array.nbytes >> 24)):
            digest.update(piece.tobytes())
    return digest.hexdigest()
