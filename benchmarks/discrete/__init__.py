"""Models with discrete unknowns, in probjax, NumPyro and PyMC."""

CHAINS = 4
LIBRARIES = ("probjax", "numpyro", "pymc")
# Each model of `models/discrete.py`, with its continuous parameters.
CONTINUOUS = {
    "change_point": ("early", "late"),
    "n_mixture": ("abundance", "detection"),
    "spike_and_slab": ("beta", "sigma"),
}
