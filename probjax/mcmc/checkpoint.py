"""What a sampler keeps in its checkpoint, so that repeating the call carries on where it stopped.

Everything between two pages of draws is a function of the pages before. So a checkpoint is a
`snapshot` of the run (None during warm-up) and the rows drawn since. Resuming replays the run
from the snapshot, taking rows from the file in place of drawing them until there are none left.
Other versions of probjax or JAX could not replay those rows, so they go on from the snapshot.
"""

from typing import Any

from probjax.mcmc.engines.base import Rows
from probjax.mcmc.snapshot import Snapshot, from_content, to_content
from probjax.modeling.fingerprint import Fingerprint, difference, fingerprint
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.runtime import storage
from probjax.runtime.checkpoint import Checkpoint
from probjax.runtime.cluster import require_same_file, together
from probjax.runtime.devices import Place
from probjax.runtime.digests import digest_of_leaves

_KIND = "sampling checkpoint"
_SECONDS_BETWEEN_SAVES = 20.0
_TRACED = ("the model", "the data", "start")  # Their digests hold only until an upgrade.


class Journal:
    """A run's latest snapshot and the pages since, as its checkpoint holds them.

    With `path=None` it keeps nothing. Of several processes only one `writes` the file, and that
    one checks that it is this run's.
    """

    def __init__(
        self,
        path: storage.PathLike | None,
        structure: Structure,
        settings: dict[str, Any],
        writes: bool,
    ) -> None:
        self.checkpoint = Checkpoint(path, _KIND, _SECONDS_BETWEEN_SAVES, writes)
        self.snapshot: Snapshot | None = None
        self._pages: list[Rows] = []
        self._replayed = 0
        self._model: Fingerprint = {}
        if path is None:
            return
        if writes:
            self._claim(structure, settings)
        if saved := self.checkpoint.saved:
            self.snapshot = saved["snapshot"] and from_content(saved["snapshot"])
            self._pages = [] if self.checkpoint.upgraded else saved["pages"]

    def _claim(self, structure: Structure, settings: dict[str, Any]) -> None:
        """Record which run this is, and raise if the file holds another."""
        self._model = fingerprint(structure, {})
        identity = _identify(structure.target) | {
            k: digest_of_leaves(v) for k, v in settings.items()
        }
        differs = self.checkpoint.claim(identity, _TRACED)
        if not (saved := self.checkpoint.saved):
            return
        # The digests see neither labels, nor what a callback into Python computes.
        if set(differs).isdisjoint(_TRACED) and (cause := difference(saved["model"], structure)):
            differs.append(f"the model or the data ({cause})")
        if differs:
            raise self.checkpoint.refusal(differs)

    def next_page(self, starts: Rows) -> Rows:
        """Each chain's rows of the next page so far. The runner keeps this list up to date."""
        if self.checkpoint.path is None:
            return starts
        if self._replayed == len(self._pages):
            self._pages.append(starts)
        self._replayed += 1
        return self._pages[self._replayed - 1]

    def advance_to(self, snapshot: Snapshot) -> None:
        """Replace the pages handed out so far by the state that they led to."""
        self.snapshot = snapshot
        self._pages = self._pages[self._replayed :]
        self._replayed = 0

    def save_if_due(self) -> None:
        if self.checkpoint.due:
            self.save()

    def save(self) -> None:
        if self.checkpoint.path is None:
            return
        pages = [list(page) for page in self._pages]
        snapshot = self.snapshot and to_content(self.snapshot)
        self.checkpoint.write({"model": self._model, "snapshot": snapshot, "pages": pages})


def open_journal(
    path: storage.PathLike | None, structure: Structure, settings: dict[str, Any], place: Place
) -> Journal:
    """The `Journal` of one of a place's processes, which must all resume from the same point."""
    # A GPU factorises a band in another order, so its positions stand for other values.
    settings = settings | {"the kind of device": place.is_cpu}
    with together(place):
        journal = Journal(path, structure, settings, place.writes_files)
    require_same_file(place, journal.checkpoint)
    return journal


def _identify(target: Target) -> dict[str, str]:
    quantities = [(q.name, q.shape) for q in target.layout.quantities]
    return {
        "the model": digest_of_leaves([target.program.digest, quantities]),
        "the data": digest_of_leaves([target.program.constants, target.program.bound]),
    }
