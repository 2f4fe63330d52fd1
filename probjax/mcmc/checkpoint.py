"""Keep a run's progress in a file, so that repeating the call carries on where it stopped.

Everything between two pages of draws is a function of the pages before. So a checkpoint is a
`snapshot` of the run (None during warm-up) and the rows drawn since. Resuming replays the run
from the snapshot, taking rows from the file in place of drawing them until there are none left.
Other versions of probjax or JAX could not replay those rows, so they go on from the snapshot.
"""

import hashlib
import time
from typing import Any

import jax
import numpy as np

from probjax.mcmc.engine import Rows
from probjax.mcmc.snapshot import Snapshot, from_content, to_content
from probjax.modeling.identity import difference, fingerprint
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.runtime import SOFTWARE, storage

_KIND = "sampling checkpoint"
_SECONDS_BETWEEN_SAVES = 20.0
_TRACED = ("the model", "the data", "start")  # Their digests hold only for one `SOFTWARE`.


class Checkpoint:
    """With `path=None` it keeps nothing. `failure` says why the last save failed, if it did.

    Of several processes all read the file, and one `writes` it.
    """

    def __init__(
        self,
        path: storage.PathLike | None,
        structure: Structure,
        settings: dict[str, Any],
        writes: bool,
    ) -> None:
        self.snapshot: Snapshot | None = None
        self.failure: str | None = None
        self._path = None if path is None else storage.require_writable(path)
        self._pages: list[Rows] = []
        self._replayed = 0
        self._writes = writes
        self._saved_at = time.monotonic()
        if self._path is None:
            return
        self._identity = _identify(structure.target) | {k: _digest(v) for k, v in settings.items()}
        self._model = fingerprint(structure, {})
        if self._path.exists():
            self._resume(storage.read(self._path, _KIND), structure)

    def _resume(self, saved: dict[str, Any], structure: Structure) -> None:
        differs = [key for key, value in saved["identity"].items() if self._identity[key] != value]
        if upgraded := saved["software"] != SOFTWARE:
            differs = [key for key in differs if key not in _TRACED]
        # The digests see neither labels, nor what a callback into Python computes.
        if set(differs).isdisjoint(_TRACED) and (cause := difference(saved["model"], structure)):
            differs.append(f"the model or the data ({cause})")
        if differs:
            raise ValueError(
                f"The checkpoint {str(self._path)!r} is of another run: it differs in "
                f"{', '.join(differs)}. Repeat that run's call, or name another file."
            )
        self.snapshot = saved["snapshot"] and from_content(saved["snapshot"])
        self._pages = [] if upgraded else saved["pages"]

    def next_page(self, starts: Rows) -> Rows:
        """Each chain's rows of the next page so far. The runner keeps this list up to date."""
        if self._path is None:
            return starts
        if self._replayed == len(self._pages):
            self._pages.append(starts)
        self._replayed += 1
        return self._pages[self._replayed - 1]

    def advance_to(self, snapshot: Snapshot) -> None:
        """Replace the pages handed out so far by the state that they led to."""
        self.snapshot, self._pages, self._replayed = snapshot, self._pages[self._replayed :], 0

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the file. A full disk must not end the run, so that is only recorded."""
        if self._path is None or not self._writes:
            return
        pages = [list(page) for page in self._pages]
        run = {"software": SOFTWARE, "identity": self._identity, "model": self._model}
        content = {**run, "snapshot": self.snapshot and to_content(self.snapshot), "pages": pages}
        try:
            storage.write(self._path, _KIND, content)
            self.failure = None
        except OSError as error:
            self.failure = f"The checkpoint {str(self._path)!r} could not be written: {error}."
        self._saved_at = time.monotonic()


def _identify(target: Target) -> dict[str, str]:
    quantities = [(q.name, q.shape) for q in target.layout.quantities]
    return {
        "the model": _digest([target.program.digest, quantities]),
        "the data": _digest([target.program.constants, target.program.bound]),
    }


def _digest(value: Any) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for leaf in jax.tree.leaves(value):
        array = isinstance(leaf, np.ndarray | jax.Array)
        digest.update(np.ascontiguousarray(leaf).data if array else repr(leaf).encode())
    return digest.hexdigest()
