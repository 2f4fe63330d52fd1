"""Markov chain Monte Carlo. Start at `sample.py`, whose `sample` calls these in turn:

1. `options.py` checks the arguments, and `settings.py` has `NUTS`, `HMC` and `Metropolis`.
2. `job.py` turns the model into a `Job`, which builds the `Sampler` (`sampler.py`).
3. `driver.py` finds starts (`starts.py`), warms up (`warmup.py`) and draws into `store.py`.
4. `result.py` makes the `Posterior`, with the problems that `diagnosis.py` finds.

`Sampler.run` moves the chains of an immutable `SamplerState` (`state.py`). Under it are `engines/`,
which run the chains on threads or vectorized, and `kernels/`, which make one transition.

Warm-up runs the windows of `schedule.py`. After each, `tuning.py` learns the step, the metric
(`metric.py`) and the centring (`centring.py`). `modes/` looks for further modes, and `improper.py`
for an improper posterior. `pilot.py` and `rounding.py` serve standardised Gaussian effects, and
`discrete.py` and `sweeps.py` discrete unknowns. docs/methods.md describes the algorithms.
"""
