"""From a user's model function to the density that samplers and optimisers see.

In the order that `pj.sample` or `pj.fit_mle` works:

1. `model` and `data` bind the function to a copy of its data.
2. `tracing` runs it. Its `m` is a `statements.Recorder`, which writes to a `StatementLog`.
3. `analysis` makes a `Structure` of the trace: the statements (`sites`), what each axis means
   (`axes`), and the `Target`, which is the log density of one flat vector (`layout`).
4. `checks`, and the modules named `*_checks`, look for faults in the data.

A result keeps that `Structure` (`identity`), and `prediction` replays it on new data.
"""
