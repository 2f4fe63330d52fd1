"""Quick approximations to a posterior. Start at `approximate.py`.

1. `choice.py` chooses a `Space`: the log density to approximate. It is the posterior itself
   (`space.py`, or `rows.py` for many rows), or a marginal of it with the Gaussian effects
   integrated out, exactly (`collapsed.py`) or by Laplace's method (`nested.py`).
2. `paths.py` climbs that density. From the paths, `laplace.py`, `pathfinder.py` or `advi.py` fits
   some normal distributions. `methods.py` tries these methods in turn.
3. `importance.py` draws from the normals and weights the draws, and `judgement.py` says whether
   they can be trusted.
4. `result.py` resamples them, and makes the `Posterior`.
"""
