"""From a `Target` to one that is quicker to sample, or has unknowns integrated or summed out.

Each transform traces the target's program again with some values replaced (`rewriting.py`). Start
at `choice.py`, which decides what is done for a sampler.

- The same density from less work: `folding.py`, `reducing.py`, `merging.py`, `balancing.py` and
  `blocking.py`.
- Better coordinates for Gaussian effects: `effects.py` finds them, and `noncentring.py` and
  `recurrences.py` make their precision sparse. `quadratic.py` reads that precision off the program,
  `assembly.py` forms it in compiled code, and `standardising.py` changes coordinates by its factor.
- Unknowns removed: `laplace/` integrates out continuous ones, and `summing/` sums discrete ones.
- Rows that several processes hold between them: `pooling.py`.

The modules on effects share three terms. A *curve* is a likelihood that is not quadratic in the
effects, such as a Poisson one. Its *quadratics* approximate it, one for each row (`curves.py`). The
*map* takes standard normal coordinates z to the effects, and is built from those quadratics.
"""
