"""How far a training run has come, and what its checkpoint holds."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from probjax.modeling.networks import Network
from probjax.nn.stateful import LayerState
from probjax.optimize.minibatch import Epoch
from probjax.runtime import storage
from probjax.runtime.checkpoint import (
    Checkpoint,
    Content,
    leaves_by_path,
    plain_array,
    restore_leaves,
)
from probjax.runtime.devices import current_place
from probjax.runtime.keys import is_key

_KIND = "training checkpoint"
_SECONDS_BETWEEN_WRITES = 10
_HASHED_BYTES = 1 << 24  # At a time, since the data may be mapped from a file.
# The job's name for its traced step. The first release traced other operations and used another
# name, so the step in its files is not compared with today's.
STEP = "the optimizer, network or loss"


class Best(NamedTuple):
    """The epoch with the lowest validation loss so far; `number` is 0 if there is none."""

    number: int
    weights: Network
    layer_state: LayerState | None


class Run(NamedTuple):
    """The latest epoch, the scores of each so far, and the best."""

    latest: Epoch
    scores: list[dict[str, float]]
    best: Best


def open_checkpoint(path: storage.PathLike | None) -> Checkpoint:
    """The file of a training run; with None, one that keeps nothing."""
    return Checkpoint(path, _KIND, _SECONDS_BETWEEN_WRITES, current_place().writes_files)


def narrows(file: Checkpoint) -> bool:
    """False if the file's run began when float64 networks were trained as they came."""
    return bool(file.saved.get("narrows", not file.saved))


def resume(file: Checkpoint, job: Mapping[str, object], fresh: Run) -> Run:
    """The run in the file, or `fresh` if it has none. `job` has the arrays of each of its parts."""
    if differences := file.claim({name: _digest(part) for name, part in job.items()}, [STEP]):
        raise file.refusal(differences)
    if not (saved := file.saved):
        return fresh
    like = _state_of(fresh)
    try:
        state = restore_leaves(saved.get("state") or _name_the_arrays(saved["arrays"], fresh), like)
    except LookupError as error:
        raise file.refusal([f"{STEP} ({error})"]) from None
    latest = Epoch(
        number=len(saved["scores"]),
        params=state["weights"],
        optimizer_state=state["optimizer"],
        loss_state=state["layers"],
    )
    return Run(latest, saved["scores"], Best(saved["best"], state["best"], state["best layers"]))


def write(file: Checkpoint, run: Run) -> None:
    """Save the run, if there is a file."""
    if file.path is not None:
        progress = {"scores": run.scores, "best": run.best.number, "narrows": narrows(file)}
        file.write(progress | {"state": leaves_by_path(_state_of(run))})


def _state_of(run: Run) -> Content:
    """These keys begin the paths in a file, and so stay for good."""
    return {
        "weights": run.latest.params,
        "optimizer": run.latest.optimizer_state,
        "layers": run.latest.loss_state,
        "best": run.best.weights,
        "best layers": run.best.layer_state,
    }


def _name_the_arrays(arrays: list[np.ndarray], fresh: Run) -> dict[str, np.ndarray]:
    """The first release kept the arrays of these three parts in one list."""
    state = _state_of(fresh)
    parts = [leaves_by_path({part: state[part]}) for part in ("weights", "optimizer", "best")]
    paths = [path for part in parts for path in part]
    if len(paths) != len(arrays):
        raise LookupError(f"it has {len(arrays)} arrays, not {len(paths)}")
    return dict(zip(paths, arrays, strict=True))


def _digest(part: object) -> str:
    """Released checkpoints hold these digests, so `digest_of_leaves` cannot take their place."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(part):
        array = np.atleast_1d(plain_array(leaf) if is_key(leaf) else leaf)
        digest.update(f"{array.dtype}{array.shape}".encode())
        for piece in np.array_split(array, 1 + array.nbytes // _HASHED_BYTES):
            digest.update(piece.tobytes())
    return digest.hexdigest()
